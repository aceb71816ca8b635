package console

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// pendingKey is a key that waits for a decision.
type pendingKey struct {
	ID          subject.MinionID
	Fingerprint string
	// Denied is the fingerprint of another key that was offered under the same id.
	Denied string
}

// Choice is the key in a form. It holds the fingerprint, so that only the key that was shown is accepted.
func (k pendingKey) Choice() string { return k.Fingerprint + "/" + url.PathEscape(k.ID) }

// keyList is the data of the page of pending keys.
type keyList struct {
	Keys  []pendingKey
	Pager pager
	// Sites is empty unless the user may list the keys of one below.
	Sites []tab
	// Problem says why a site's keys cannot be listed.
	Problem string
}

// fingerprints returns those of some ids whose keys are pending.
func (v *visit) fingerprints(ids []subject.MinionID) (keys []pendingKey, _ error) {
	if len(ids) == 0 {
		return nil, nil
	}
	globs := value.NewList()
	for _, id := range ids {
		globs.Append(globFor(id))
	}
	result, err := v.run(wheel(v.query.Get("site"), "key.finger", "match", globs))
	if err != nil {
		return nil, err
	}
	folders := wire.Entries(result.Value)
	pending := wire.Entries(folders.Get(string(subject.FolderPending)))
	denied := wire.Entries(folders.Get(string(subject.FolderDenied)))
	for _, id := range ids {
		if pending.Has(id) {
			keys = append(keys, pendingKey{id, pending.Text(id), denied.Text(id)})
		}
	}
	return keys, nil
}

func listKeys(site string) call { return wheel(site, "key.list", "match", "unaccepted") }

func showKeys(v *visit) error {
	site := v.query.Get("site")
	data, err := v.pendingKeys(site)
	p := page{Name: "keys", Title: "Pending keys", Status: statusOf(err)}
	if site != "" && p.Status == http.StatusBadRequest {
		data.Problem = sentence(err.Error())
	} else if err != nil {
		return err
	}
	if data.Sites, err = v.siteTabs(site); err != nil {
		return err
	}
	// A list must not change while keys are being chosen from it. A site stores a job for each look.
	if data.Pager.Total == 0 && site == "" {
		p.Refresh = 2
	}
	p.Body = v.drawKeys(data)
	return v.show(p)
}

func (v *visit) pendingKeys(site string) (data keyList, _ error) {
	result, err := v.run(listKeys(site))
	if err != nil {
		return data, err
	}
	var ids []subject.MinionID
	for _, id := range wire.Entries(result.Value).Get(string(subject.FolderPending)).Items() {
		ids = append(ids, string(id.Bytes()))
	}
	data.Pager = v.pagerOf(len(ids))
	data.Keys, err = v.fingerprints(pageOf(v, ids))
	return data, err
}

func (v *visit) siteTabs(chosen string) (tabs []tab, _ error) {
	sites, err := subject.SiteTree.Call(v.ctx, v.conn, rpc.None{})
	for _, site := range sites {
		if !site.Stock && v.may(listKeys(site.Name)) {
			tabs = append(tabs, tab{site.Name, v.with("site", site.Name), site.Name == chosen})
		}
	}
	if len(tabs) > 0 {
		tabs = slices.Insert(tabs, 0, tab{"This site", v.with("site", ""), chosen == ""})
	}
	return tabs, err
}

func changeKeys(v *visit) error {
	action, choices := v.r.PostForm.Get("action"), v.r.PostForm["key"]
	if action != "accept" && action != "reject" || len(choices) > pageSize {
		return invalid("The form is damaged. Load its page again.")
	}
	if len(choices) == 0 {
		return v.redirect(v.with("done", "nothing"))
	}
	var ids []subject.MinionID
	for _, choice := range choices {
		_, escaped, _ := strings.Cut(choice, "/")
		id, _ := url.PathUnescape(escaped)
		ids = append(ids, id)
	}
	keys, err := v.fingerprints(ids)
	if err != nil {
		return err
	}
	// The master checks each fingerprint again as it makes the change. This check keeps a stale form from half working.
	for i, choice := range choices {
		if !slices.ContainsFunc(keys, func(k pendingKey) bool { return k.Choice() == choice }) {
			return invalid("No key was changed, since the one that was shown for %s is no longer pending. "+
				"Load the list again.", ids[i])
		}
	}
	// One call for each id, so that a grant's limit on match holds for each.
	for i, key := range keys {
		id := key.ID
		var match any = id
		if globFor(id) != id || strings.Contains(id, "?") {
			match = value.NewDict(string(subject.FolderPending), value.NewList(id))
		}
		change := wheel(v.query.Get("site"), "key."+action, "match", match, "fingerprint", key.Fingerprint)
		if _, err := v.run(change); err != nil {
			return fmt.Errorf("stopped at the key of %s, after %s: %w", id, count(i, "other"), err)
		}
	}
	return v.redirect(v.with("done", action))
}
