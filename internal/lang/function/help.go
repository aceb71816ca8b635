package function

// Help returns the help of each function, by name.
func (t *Table[E]) Help() map[string]string {
	all := map[string]string{}
	for name, f := range t.byName {
		all[name] = f.Help()
	}
	return all
}
