package subject

import (
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// InventorySum sums up the digests of an inventory's rows.
func InventorySum(digests map[string]string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(digests)) {
		texts = append(texts, key, digests[key])
	}
	return Digest(texts...)
}

// InventoryRows spreads a site's minions over its rows.
func InventoryRows(site string, minions []SiteMinion) map[string]SiteInventory {
	slices.SortFunc(minions, func(a, b SiteMinion) int { return strings.Compare(a.ID, b.ID) })
	var spread [inventoryRows][]SiteMinion
	for _, r := range minions {
		i := crc32.ChecksumIEEE([]byte(r.ID)) % inventoryRows
		spread[i] = append(spread[i], r)
	}
	rows := map[string]SiteInventory{}
	for i, members := range spread {
		if len(members) > 0 {
			rows[site+"/"+strconv.Itoa(i)] = SiteInventory{Site: site, Minions: members}.Sealed()
		}
	}
	return rows
}

// Sealed returns the row with its Digest.
func (r SiteInventory) Sealed() SiteInventory {
	r.Digest = ""
	body, _ := rpc.Encode(r) // plain values always encode
	r.Digest = Digest(string(body))
	return r
}
