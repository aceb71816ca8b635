package doctor

import (
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/protocol/saltcache"
)

// listSyndics says which of Salt's syndics are admitted at the switch. Salt lets any accepted id be one.
func (e *exam) listSyndics(accepted []string) {
	if !e.cfg.OrderMasters || e.switched {
		return
	}
	known, err := saltcache.Syndics(e.cfg.Cachedir)
	if err != nil {
		e.add(Finding{
			Level: Unchecked, Area: areaCache, Where: e.cfg.Cachedir, Problem: err.Error(),
			Remedy: "run this as root or as the master's user",
		})
		return
	}
	admitted := e.cfg.Bus.Sites
	var left []string
	for _, id := range slices.Sorted(maps.Keys(known)) {
		switch {
		case !slices.Contains(accepted, id) || slices.Contains(admitted, id):
		case e.cfg.Bus.Sites == nil:
			admitted = append(admitted, id)
		default:
			left = append(left, id)
		}
	}
	finding := Finding{
		Level: Note, Area: areaKeys, Where: e.cfg.Where("order_masters"),
		Problem: "these syndics stay admitted: " + strings.Join(admitted, ", "),
		Remedy:  "admit any other with `natron site accept ID`, and shut one out with `natron site remove ID`",
	}
	if len(admitted) == 0 {
		finding.Level, finding.Problem = Warning, "Salt's cache names no syndic, so none is admitted yet"
	}
	e.add(finding)
	if len(left) > 0 {
		e.add(Finding{
			Level: Warning, Area: areaKeys, Where: e.cfg.Where("bus"),
			Problem: "bus.sites leaves out these syndics of Salt's: " + strings.Join(left, ", "),
			Remedy:  "add those that you expect",
		})
	}
}
