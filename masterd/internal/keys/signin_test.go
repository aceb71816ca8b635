package keys

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// pems are two public keys: the one on file, and another.
var pems = sync.OnceValue(func() (two [2]string) {
	for i := range two {
		two[i] = bustest.Must(wire.GenerateKey(2048)).Public.PEM
	}
	return two
})

// keyService starts on a pki_dir with the given files, where KEY stands for the first of pems.
func keyService(t *testing.T, options string, files map[string]string) *Service {
	b := bustest.Open(t)
	cfg := bustest.Config(t, options)
	t.Cleanup(bustest.Must(Lock(cfg.PKIDir, 0)))
	cfg.AutosignFile = filepath.Join(cfg.PKIDir, "autosign")
	cfg.AutorejectFile = filepath.Join(cfg.PKIDir, "autoreject")
	cfg.AutosignGrainsDir = filepath.Join(cfg.PKIDir, "grains")
	for name, text := range files {
		path := filepath.Join(cfg.PKIDir, name)
		text = strings.ReplaceAll(text, "KEY", pems()[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return bustest.Must(New(t.Context(), cfg, Deps{
		Members: b.Members, Events: b.Events, Budget: b.Budget, State: b.State, Clock: b.Clock, Keys: b.Keys,
		Denied: b.Denied, Grains: b.Grains, Pillars: b.Pillars, Mines: b.Mines, Seen: b.Seen, Pins: b.Pins,
		Horizon: b.Horizon,
	}, b.Conn(), hclog.NewNullLogger()))
}

// foldersOf returns the folders in which the service lists an id, having checked that each holds its file.
func foldersOf(t *testing.T, s *Service, id subject.MinionID) string {
	list := bustest.Must(s.list(t.Context(), subject.KeyQuery{}))
	var names []string
	for _, folder := range subject.Folders() {
		_, listed := list[folder][id]
		if _, err := os.Stat(s.folders.path(folder, id)); listed != (err == nil) {
			t.Errorf("%s/%s: listed %v, but its file gives %v", folder, id, listed, err)
		}
		if listed {
			names = append(names, string(folder))
		}
	}
	return strings.Join(names, " ")
}

type files = map[string]string

func TestSignInDecisions(t *testing.T) {
	for name, c := range map[string]struct {
		options string
		files   files
		offers  int // an index into pems
		act     subject.SignInAct
		folders string
	}{
		"new":                {"", nil, 0, "pend", "minions_pre"},
		"pending":            {"", files{"minions_pre/web1": "KEY"}, 0, "pend", "minions_pre"},
		"accepted":           {"", files{"minions/web1": "KEY"}, 0, "accept", "minions"},
		"rejected":           {"auto_accept: true", files{"minions_rejected/web1": "KEY"}, 0, "reject", "minions_rejected"},
		"another key":        {"auto_accept: true", files{"minions/web1": "KEY"}, 1, "denied", "minions minions_denied"},
		"another, pending":   {"", files{"minions_pre/web1": "KEY"}, 1, "denied", "minions_pre minions_denied"},
		"open_mode":          {"open_mode: true", files{"minions/web1": "KEY"}, 1, "accept", "minions"},
		"auto_accept":        {"auto_accept: true", nil, 0, "accept", "minions"},
		"autosign glob":      {"", files{"autosign": "\ufeffweb*\r\n"}, 0, "accept", "minions"},
		"autosign regex":     {"", files{"autosign": "# hosts\nweb\\d+\n"}, 0, "accept", "minions"},
		"autosign, a part":   {"", files{"autosign": "web\n#web1\n"}, 0, "pend", "minions_pre"},
		"autosign, pending":  {"", files{"autosign": "web1", "minions_pre/web1": "KEY"}, 0, "accept", "minions"},
		"autoreject wins":    {"", files{"autosign": "*", "autoreject": "web1"}, 0, "reject", "minions_rejected"},
		"minions_autosign":   {"", files{"minions_autosign/web1": ""}, 0, "accept", "minions"},
		"autosign by grain":  {"", files{"grains/uuid": "a\nb\n"}, 0, "accept", "minions"},
		"grain, other value": {"", files{"grains/uuid": "*\nbb\n", "grains/serial": "b"}, 0, "pend", "minions_pre"},
	} {
		t.Run(name, func(t *testing.T) {
			s := keyService(t, c.options, c.files)
			act, err := s.decide(t.Context(), subject.SignInRequest{
				Minion: "web1", PEM: pems()[c.offers], Grains: bustest.Value("{uuid: b}"),
			})
			if folders := foldersOf(t, s, "web1"); err != nil || act != c.act || folders != c.folders {
				t.Errorf("got %s in %q, %v; want %s in %q", act, folders, err, c.act, c.folders)
			}
		})
	}
}

func TestAutosignNeedsAPrivateFileAndUsesUpItsEntry(t *testing.T) {
	s := keyService(t, "", files{"autosign": "*", "minions_autosign/db1": ""})
	if err := os.Chmod(s.cfg.AutosignFile, 0o666); err != nil {
		t.Fatal(err)
	}
	if s.autosigns(subject.SignInRequest{Minion: "web1"}) {
		t.Error("a file that anyone may write has signed a key")
	}
	db1 := subject.SignInRequest{Minion: "db1"}
	if first, second := s.autosigns(db1), s.autosigns(db1); !first || second {
		t.Errorf("minions_autosign signs %v, and then %v", first, second)
	}
}

func TestKeyChanges(t *testing.T) {
	for name, c := range map[string]struct {
		action       subject.KeyAction
		lies, listed subject.Folder
		shown        string
		folders      string
		newFleetKey  bool
	}{
		"accept":            {subject.AcceptKey, "minions_pre", "minions_pre", "", "minions", false},
		"accept a rejected": {subject.AcceptKey, "minions_rejected", "minions_rejected", "", "minions", false},
		"reject":            {subject.RejectKey, "minions", "minions", "", "minions_rejected", true},
		"delete":            {subject.DeleteKey, "minions", "minions", "", "", true},
		"it has moved":      {subject.AcceptKey, "minions_rejected", "minions_pre", "", "minions_rejected", false},
		"it has changed":    {subject.AcceptKey, "minions_pre", "minions_pre", pems()[1], "minions_pre", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := keyService(t, "", files{string(c.lies) + "/web1": "KEY"})
			_, err := s.change(t.Context(), subject.KeyChange{
				Action: c.action, Keys: subject.KeyList{c.listed: {"web1": c.shown}},
			})
			key, _ := s.Keys.Get("web1")
			if folders := foldersOf(t, s, "web1"); err != nil || folders != c.folders || (key.Revoked != 0) != c.newFleetKey {
				t.Errorf("got %q, revoked at %v, %v; want %q", folders, key.Revoked, err, c.folders)
			}
		})
	}
}

func TestIDsThatAreNoFileNames(t *testing.T) {
	s := keyService(t, "auto_accept: true", nil)
	for _, id := range []subject.MinionID{"", "../web1", "a/b", ".hidden"} {
		if act, _ := s.decide(t.Context(), subject.SignInRequest{Minion: id, PEM: pems()[0]}); act != subject.ActReject {
			t.Errorf("%q signs in with %s", id, act)
		}
		change := subject.KeyChange{Action: subject.EnterKey, Keys: subject.KeyList{subject.FolderAccepted: {id: pems()[0]}}}
		if _, err := s.change(t.Context(), change); err == nil {
			t.Errorf("%q was entered", id)
		}
	}
}
