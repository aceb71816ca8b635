// Package users changes the host's users, groups and passwords through the
// shadow tools, and declares the user, group and shadow execution functions.
// A password or its hash only ever travels on standard input.
package users

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Info is a user as user.info shows one.
type Info struct {
	GID        int      `salt:"gid"`
	Groups     []string `salt:"groups"`
	Home       string   `salt:"home"`
	Name       string   `salt:"name"`
	Password   string   `salt:"passwd"`
	Shell      string   `salt:"shell"`
	UID        int      `salt:"uid"`
	Fullname   string   `salt:"fullname"`
	RoomNumber string   `salt:"roomnumber"`
	WorkPhone  string   `salt:"workphone"`
	HomePhone  string   `salt:"homephone"`
	Other      string   `salt:"other"`
}

func infoOf(u account.User) Info {
	gecos := append(strings.SplitN(u.Gecos, ",", 5), "", "", "", "")
	info := Info{u.GID, nil, u.Home, u.Name, u.Password, u.Shell, u.UID, gecos[0], gecos[1], gecos[2], gecos[3], gecos[4]}
	for _, group := range u.Groups() {
		info.Groups = append(info.Groups, group.Name)
	}
	return info
}

// Lookup returns a user.
func Lookup(name string) (Info, bool) {
	if u, ok := account.UserNamed(name); ok {
		return infoOf(u), true
	}
	return Info{}, false
}

// GroupInfo is a group as group.info shows one.
type GroupInfo struct {
	Name     string   `salt:"name"`
	Password string   `salt:"passwd"`
	GID      int      `salt:"gid"`
	Members  []string `salt:"members"`
}

// Shadow is a user's entry in /etc/shadow. A field that is not set is -1.
type Shadow struct {
	Name       string `salt:"name"`
	Password   string `salt:"passwd"`
	LastChange int    `salt:"lstchg"`
	Min        int    `salt:"min"`
	Max        int    `salt:"max"`
	Warn       int    `salt:"warn"`
	Inactive   int    `salt:"inact"`
	Expire     int    `salt:"expire"`
}

// ShadowOf returns an empty entry for a user who has none, or if the file may not be read.
func ShadowOf(name string) Shadow {
	f := account.ShadowFields(name)
	if f == nil {
		return Shadow{}
	}
	days := func(i int) int { n, _ := strconv.Atoi(cmp.Or(f[i], "-1")); return n }
	return Shadow{name, f[1], days(2), days(3), days(4), days(5), days(6), days(7)}
}

// Gecos holds the parts of a user's comment field that are to be set.
type Gecos struct {
	Fullname   function.Opt[string] `arg:"fullname"`
	RoomNumber function.Opt[string] `arg:"roomnumber"`
	WorkPhone  function.Opt[string] `arg:"workphone"`
	HomePhone  function.Opt[string] `arg:"homephone"`
	Other      function.Opt[string] `arg:"other"`
}

// Over returns the comment field with these parts laid over a user's.
func (g Gecos) Over(u Info) string {
	return strings.TrimRight(strings.Join([]string{g.Fullname.Or(u.Fullname), g.RoomNumber.Or(u.RoomNumber),
		g.WorkPhone.Or(u.WorkPhone), g.HomePhone.Or(u.HomePhone), g.Other.Or(u.Other)}, ","), ",")
}

// NewUser describes a user to add.
type NewUser struct {
	Name   string            `arg:"name,required"`
	UID    function.Opt[int] `arg:"uid"`
	GID    string            `arg:"gid" doc:"The primary group, by name or number."`
	Groups []string          `arg:"groups,comma"`
	Home   string            `arg:"home"`
	Shell  string            `arg:"shell"`
	Unique bool              `arg:"unique" default:"true"`
	System bool              `arg:"system"`
	Gecos
	CreateHome bool               `arg:"createhome" default:"true"`
	NoLogInit  bool               `arg:"nologinit"`
	UserGroup  function.Opt[bool] `arg:"usergroup" doc:"Whether to make a group of the user's name; by default as login.defs says."`
}

// Flags collects a command's options.
type Flags []string

// If adds args if the condition holds.
func (f *Flags) If(condition bool, args ...string) {
	if condition {
		*f = append(*f, args...)
	}
}

// Tool runs one of the shadow tools on a user or group.
func Tool(ctx context.Context, e *env.Env, program, name string, flags ...string) error {
	_, err := e.Output(ctx, slices.Concat([]string{program}, flags, []string{"--", name})...)
	return err
}

// Add adds a user.
func Add(ctx context.Context, e *env.Env, u NewUser) error {
	if _, exists := account.GroupNamed(u.Name); exists && u.GID == "" && (u.UserGroup.Value || !u.UserGroup.Set && slices.Contains(u.Groups, u.Name)) {
		u.GID = u.Name
	}
	var f Flags
	f.If(u.Shell != "", "-s", u.Shell)
	f.If(u.UID.Set, "-u", strconv.Itoa(u.UID.Value))
	f.If(u.GID != "", "-g", u.GID)
	f.If(u.GID == "" && u.UserGroup.Value, "-U")
	f.If(u.UserGroup.Set && !u.UserGroup.Value, "-N")
	f.If(len(u.Groups) > 0 && !u.onlyPrimary(), "-G", strings.Join(u.Groups, ","))
	f.If(u.Over(Info{}) != "", "-c", u.Over(Info{}))
	f.If(u.CreateHome, "-m")
	f.If(!u.CreateHome, "-M")
	f.If(u.NoLogInit, "-l")
	f.If(u.Home != "", "-d", u.Home)
	f.If(!u.Unique && u.UID.Set, "-o")
	f.If(u.System, "-r")
	return Tool(ctx, e, "useradd", u.Name, f...)
}

// onlyPrimary reports whether groups names just the primary group. Salt then lists the user in none.
func (u NewUser) onlyPrimary() bool {
	group, _ := account.GroupNamed(u.Groups[0])
	return len(u.Groups) == 1 && (u.GID == group.Name || u.GID == strconv.Itoa(group.GID))
}

// statusHomeNotRemoved is userdel's E_HOMEDIR.
const statusHomeNotRemoved = 12

// Delete removes a user, and with purge the home too.
func Delete(ctx context.Context, e *env.Env, name string, purge, force bool) error {
	var f Flags
	f.If(purge, "-r")
	f.If(force, "-f")
	err := Tool(ctx, e, "userdel", name, f...)
	exit, exited := errors.AsType[*command.ExitError](err)
	if _, left := account.UserNamed(name); !left && exited && exit.Status == statusHomeNotRemoved {
		return nil // there was no mail spool or home to remove
	}
	return err
}

// NewGroup describes a group to add.
type NewGroup struct {
	Name      string            `arg:"name,required"`
	GID       function.Opt[int] `arg:"gid"`
	System    bool              `arg:"system"`
	NonUnique bool              `arg:"non_unique,keyword"`
}

// AddGroup adds a group.
func AddGroup(ctx context.Context, e *env.Env, g NewGroup) error {
	var f Flags
	f.If(g.GID.Set, "-g", strconv.Itoa(g.GID.Value))
	f.If(g.GID.Set && g.NonUnique, "-o")
	f.If(g.System, "-r")
	return Tool(ctx, e, "groupadd", g.Name, f...)
}

// SetPassword stores a password hash.
func SetPassword(ctx context.Context, e *env.Env, name, hash string) error {
	if strings.ContainsAny(name+hash, ":\n") {
		return fmt.Errorf("the password of %s must be a hash, which holds no colon or newline; for plain text set hash_password", name)
	}
	result, err := e.Run(ctx, command.Spec{Args: []string{"chpasswd", "-e"}, Stdin: name + ":" + hash + "\n"})
	return cmp.Or(err, result.Err("chpasswd"))
}

// Hash hashes a password with openssl. The scheme is crypt's number for it, and an empty salt is drawn at random.
func Hash(ctx context.Context, e *env.Env, password, scheme, salt string) (string, error) {
	if strings.Contains(password, "\n") {
		return "", function.Invalid("a password cannot hold a newline")
	}
	f := Flags{"openssl", "passwd", "-" + scheme, "-stdin"}
	f.If(salt != "", "-salt", salt)
	result, err := e.Run(ctx, command.Spec{Args: f, Stdin: password + "\n"})
	return result.Stdout, cmp.Or(err, result.Err("openssl"))
}
