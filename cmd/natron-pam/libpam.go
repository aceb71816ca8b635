package main

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/protocol/pam"
)

// Constants of security/_pam_types.h.
const (
	pamSuccess       = 0
	pamOpenErr       = 1
	pamSymbolErr     = 2
	pamBufErr        = 5
	pamAbort         = 26
	pamModuleUnknown = 28

	promptEchoOff       = 1
	promptEchoOn        = 2
	itemRemoteHost      = 4
	disallowNullAuthtok = 1
)

// The structs of the conversation.
type (
	message struct {
		style int32
		_     *byte // the prompt
	}
	response struct {
		text *byte
		_    int32
	}
	conversation struct{ callback, _ uintptr }
)

// The first fields of struct passwd and struct group.
type (
	passwd struct {
		_, _   *byte
		_, gid uint32
	}
	group struct{ name *byte }
)

// library holds the functions of libpam and of the C library.
type library struct {
	start                  func(service, user string, c *conversation, handle *uintptr) int32
	startIn                func(service, user string, c *conversation, dir string, handle *uintptr) int32
	setItem                func(handle uintptr, item int32, text string) int32
	authenticate, checkUse func(handle uintptr, flags int32) int32
	end                    func(handle uintptr, status int32) int32
	explain                func(handle uintptr, status int32) string

	calloc       func(count, size uintptr) *response
	strdup       func(string) *byte
	getpwnam     func(string) *passwd
	getgrgid     func(uint32) *group
	getgrouplist func(user string, gid uint32, groups *uint32, count *int32) int32
}

func load() (*library, error) {
	handle, err := purego.Dlopen("libpam.so.0", purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, fmt.Errorf("cannot load libpam: %w", err)
	}
	l := &library{}
	for name, into := range map[string]any{
		"pam_start": &l.start, "pam_start_confdir": &l.startIn, "pam_set_item": &l.setItem, "pam_authenticate": &l.authenticate,
		"pam_acct_mgmt": &l.checkUse, "pam_end": &l.end, "pam_strerror": &l.explain,
		"calloc": &l.calloc, "strdup": &l.strdup, "getpwnam": &l.getpwnam, "getgrgid": &l.getgrgid, "getgrouplist": &l.getgrouplist,
	} {
		if address, err := purego.Dlsym(handle, name); err == nil {
			purego.RegisterFunc(into, address)
		} else if name != "pam_start_confdir" {
			return nil, fmt.Errorf("cannot use libpam: %w", err)
		}
	}
	return l, nil
}

// converse answers as Salt does: the password to each hidden prompt, and the name to each open one.
func (l *library) converse(q pam.Question) uintptr {
	return purego.NewCallback(func(count int32, messages **message, answers **response, _ uintptr) int32 {
		block := l.calloc(uintptr(count), unsafe.Sizeof(response{})) // libpam frees it
		if block == nil {
			return pamBufErr
		}
		responses := unsafe.Slice(block, count)
		for i, m := range unsafe.Slice(messages, count) {
			switch m.style {
			case promptEchoOff:
				responses[i].text = l.strdup(string(q.Password))
			case promptEchoOn:
				responses[i].text = l.strdup(q.User)
			}
		}
		*answers = block
		return pamSuccess
	})
}

func (l *library) ask(q pam.Question) (pam.Answer, error) {
	var handle uintptr
	var status int32
	c := &conversation{callback: l.converse(q)}
	defer runtime.KeepAlive(c)
	switch {
	case q.ConfigDir == "":
		status = l.start(q.Service, q.User, c, &handle)
	case l.startIn == nil:
		return pam.Answer{}, errors.New("auth.pam.config_dir needs Linux-PAM 1.4 or later")
	default:
		status = l.startIn(q.Service, q.User, c, q.ConfigDir, &handle)
	}
	if status != pamSuccess {
		return pam.Answer{}, fmt.Errorf("cannot start the PAM service %s, which auth.pam.service names: %s", q.Service, l.explain(0, status))
	}
	defer func() { l.end(handle, status) }()
	if q.Host != "" {
		status = l.setItem(handle, itemRemoteHost, q.Host)
	}
	// Under nullok, an account with no password would otherwise take any.
	for _, step := range []func(uintptr, int32) int32{l.authenticate, l.checkUse} {
		if status == pamSuccess {
			status = step(handle, disallowNullAuthtok)
		}
	}
	switch status {
	case pamSuccess:
		return pam.Answer{Admitted: true, Groups: l.groups(q.User)}, nil
	// PAM_SYSTEM_ERR is not among these, since pam_exec gives it for a wrong password.
	case pamOpenErr, pamSymbolErr, pamBufErr, pamAbort, pamModuleUnknown:
		return pam.Answer{}, fmt.Errorf("the PAM service %s is broken: %s", q.Service, l.explain(handle, status))
	}
	return pam.Answer{Reason: l.explain(handle, status)}, nil
}

// maxGroups is the kernel's limit.
const maxGroups = 65536

// groups asks the name service, so it also finds the groups of a directory's users.
func (l *library) groups(user string) (names []string) {
	account := l.getpwnam(user)
	if account == nil {
		return nil
	}
	ids, count := make([]uint32, maxGroups), int32(maxGroups)
	l.getgrouplist(user, account.gid, &ids[0], &count)
	for _, id := range ids[:min(count, maxGroups)] {
		if g := l.getgrgid(id); g != nil {
			names = append(names, unix.BytePtrToString(g.name))
		}
	}
	return names
}
