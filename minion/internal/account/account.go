// Package account looks up the host's users and groups. It reads /etc/passwd and /etc/group again whenever they
// have changed, and asks getent about names that they lack, since a static binary cannot load NSS modules.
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

func findUser(column int, key string) (User, bool) {
	if entry := passwd.find(column, key); entry != nil {
		return userOf(entry), true
	}
	return User{}, false
}

func findGroup(column int, key string) (Group, bool) {
	if entry := group.find(column, key); entry != nil {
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
func UserNames(names []string) []string { return respell(passwd, names) }

// GroupNames is UserNames for groups.
func GroupNames(names []string) []string { return respell(group, names) }

func respell(d *database, names []string) []string {
	spelled := slices.Clone(names)
	for i, name := range names {
		if entry := d.find(nameColumn, name); entry != nil {
			spelled[i] = entry[nameColumn]
		}
	}
	return spelled
}

// ShadowFields returns a user's line of /etc/shadow, split at its colons; nil if there is none, or it may not be read.
func ShadowFields(name string) []string {
	return slices.Clone(shadow.current().local.first[cell{nameColumn, name}])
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
	for _, entry := range passwd.all().entries {
		users = append(users, userOf(entry))
	}
	return users
}

// Groups returns every group.
func Groups() []Group {
	var groups []Group
	for _, entry := range group.all().entries {
		groups = append(groups, groupOf(entry))
	}
	return groups
}

// Groups returns the user's groups, the primary one included, sorted by name.
func (u User) Groups() []Group {
	var groups []Group
	for _, entry := range group.all().byMember()[u.Name] {
		groups = append(groups, groupOf(entry))
	}
	var ids []byte
	if !listsAllGroups() { // a directory may answer for one user and still refuse to list its groups
		ids, _ = exec.Command("id", "-G", "--", u.Name).Output()
	}
	for _, id := range append(strings.Fields(string(ids)), strconv.Itoa(u.GID)) {
		if found, ok := findGroup(idColumn, id); ok {
			groups = append(groups, found)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(groups, func(a, b Group) bool { return a.Name == b.Name })
}
