// Package account looks up the host's users and groups. It reads /etc/passwd
// and /etc/group at each call, since states change them, and asks getent about
// names that they lack, since a static binary cannot load NSS modules.
package account

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// User is one entry of the passwd database.
type User struct {
	Name, Password     string
	UID, GID           int
	Gecos, Home, Shell string
}

// Group is one entry of the group database.
type Group struct {
	Name, Password string
	GID            int
	Members        []string
}

func userOf(f []string) User {
	uid, _ := strconv.Atoi(f[2])
	gid, _ := strconv.Atoi(f[3])
	return User{f[0], f[1], uid, gid, f[4], f[5], f[6]}
}

func groupOf(f []string) Group {
	gid, _ := strconv.Atoi(f[2])
	return Group{f[0], f[1], gid, strings.FieldsFunc(f[3], func(r rune) bool { return r == ',' })}
}

func split(text []byte, width int) [][]string {
	var entries [][]string
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(strings.TrimRight(line, "\n"), ":"); len(fields) == width && !strings.ContainsAny(line[:1], "#+-") {
			entries = append(entries, fields)
		}
	}
	return entries
}

// The columns by which an entry is found, in both databases.
const (
	nameColumn = 0
	idColumn   = 2
)

// find returns the entry with a name or an id.
func find(database string, width, column int, key string) []string {
	text, _ := os.ReadFile("/etc/" + database) // getent is asked next
	for _, entry := range split(text, width) {
		if entry[column] == key {
			return entry
		}
	}
	if key == "" {
		return nil
	}
	entries := split(directory.ask(database, key), width)
	if len(entries) == 0 {
		return nil
	}
	// A directory answers in its own spelling, such as "domain users" for "CORP\Domain Users", so any answer counts.
	// The exception is a number: getent takes it for an id, which is no answer to a question about a name.
	if _, err := strconv.Atoi(strings.TrimSpace(key)); err == nil && entries[0][column] != key {
		return nil
	}
	return entries[0]
}

func all(database string, width int) [][]string {
	text, err := exec.Command("getent", database).Output()
	if err != nil {
		text, _ = os.ReadFile("/etc/" + database)
	}
	return split(text, width)
}

func findUser(column int, key string) (User, bool) {
	if entry := find("passwd", 7, column, key); entry != nil {
		return userOf(entry), true
	}
	return User{}, false
}

func findGroup(column int, key string) (Group, bool) {
	if entry := find("group", 4, column, key); entry != nil {
		return groupOf(entry), true
	}
	return Group{}, false
}

// UserNamed returns the user of that name.
func UserNamed(name string) (User, bool) { return findUser(nameColumn, name) }

// UserWithID returns the first user with that uid.
func UserWithID(uid int) (User, bool) { return findUser(idColumn, strconv.Itoa(uid)) }

// GroupNamed returns the group of that name.
func GroupNamed(name string) (Group, bool) { return findGroup(nameColumn, name) }

// GroupWithID returns the first group with that gid.
func GroupWithID(gid int) (Group, bool) { return findGroup(idColumn, strconv.Itoa(gid)) }

// UserNames returns each name as the host's databases spell it, so that it can be compared with what they list.
// An unknown name stays as it is.
func UserNames(names []string) []string { return respell("passwd", 7, names) }

// GroupNames is UserNames for groups.
func GroupNames(names []string) []string { return respell("group", 4, names) }

func respell(database string, width int, names []string) []string {
	spelled := slices.Clone(names)
	for i, name := range names {
		if entry := find(database, width, nameColumn, name); entry != nil {
			spelled[i] = entry[nameColumn]
		}
	}
	return spelled
}

// Current returns the user that the process runs as. One with no entry is named by its uid.
func Current() User {
	if user, ok := UserWithID(os.Geteuid()); ok {
		return user
	}
	return User{Name: strconv.Itoa(os.Geteuid()), UID: os.Geteuid(), GID: os.Getegid(), Home: "/", Shell: "/bin/sh"}
}

// Users returns every user.
func Users() []User {
	var users []User
	for _, entry := range all("passwd", 7) {
		users = append(users, userOf(entry))
	}
	return users
}

// Groups returns every group.
func Groups() []Group {
	var groups []Group
	for _, entry := range all("group", 4) {
		groups = append(groups, groupOf(entry))
	}
	return groups
}

// Groups returns the user's groups, the primary one included, sorted by name.
func (u User) Groups() []Group {
	groups := slices.DeleteFunc(Groups(), func(g Group) bool { return !slices.Contains(g.Members, u.Name) })
	// A directory may answer for one user and still refuse to list its groups.
	ids, _ := exec.Command("id", "-G", "--", u.Name).Output()
	for _, id := range append(strings.Fields(string(ids)), strconv.Itoa(u.GID)) {
		if group, ok := findGroup(idColumn, id); ok {
			groups = append(groups, group)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(groups, func(a, b Group) bool { return a.Name == b.Name })
}
