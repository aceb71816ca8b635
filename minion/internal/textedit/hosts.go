package textedit

import (
	"fmt"
	"slices"
	"strings"
)

// Host is all that a hosts file says of one address, or else one of its comment lines.
type Host struct {
	IP      string
	Names   []string
	Comment string
}

func (h Host) line(comment string) string {
	line := h.IP + "\t\t" + strings.Join(h.Names, " ")
	if h.Comment != "" {
		line += comment + h.Comment
	}
	return line + "\n"
}

func parseHost(line string) (h Host, ok bool) {
	entry, comment, _ := strings.Cut(line, "#")
	fields := strings.Fields(entry)
	if len(fields) == 0 {
		return Host{Comment: strings.TrimSpace(line)}, false
	}
	return Host{fields[0], fields[1:], strings.TrimSpace(comment)}, true
}

// Hosts is the text of a hosts file.
type Hosts string

// All returns the addresses in order, each once. A comment line has no IP.
func (text Hosts) All() (hosts []Host) {
	places := map[string]int{}
	for line := range strings.Lines(string(text)) {
		h, isEntry := parseHost(line)
		if i, again := places[h.IP]; again && isEntry {
			if hosts[i].Names = append(hosts[i].Names, h.Names...); h.Comment != "" {
				hosts[i].Comment = h.Comment
			}
		} else if isEntry || h.Comment != "" {
			places[h.IP], hosts = len(hosts), append(hosts, h)
		}
	}
	return hosts
}

// ByIP returns the entry of each address.
func (text Hosts) ByIP() map[string]Host {
	hosts := map[string]Host{}
	for _, h := range text.All() {
		hosts[h.IP] = h
	}
	return hosts
}

// Of returns the entry of an address; the zero Host if there is none.
func (text Hosts) Of(ip string) Host { return text.ByIP()[ip] }

// Has reports whether name is one of the names of ip.
func (text Hosts) Has(ip, name string) bool { return slices.Contains(text.Of(ip).Names, name) }

// Update changes or adds the entry of an address. Like Salt, it lays the whole file out anew, one line for each address.
func (text Hosts) Update(ip string, change func(*Host)) Hosts {
	hosts := text.All()
	i := slices.IndexFunc(hosts, func(h Host) bool { return h.IP == ip })
	if i < 0 {
		i, hosts = len(hosts), append(hosts, Host{IP: ip})
	}
	change(&hosts[i])
	var out strings.Builder
	for _, h := range hosts {
		if h.IP == "" {
			out.WriteString(h.Comment + "\n")
		} else {
			out.WriteString(h.line("\t\t# "))
		}
	}
	return Hosts(out.String())
}

// Remove takes one name from an address, and the address with its last name.
func (text Hosts) Remove(ip, name string) Hosts {
	var out strings.Builder
	for line := range strings.Lines(string(text)) {
		if h, _ := parseHost(line); h.IP == ip && slices.Contains(h.Names, name) {
			h.Names = append(slices.DeleteFunc(h.Names, func(have string) bool { return have == name }), "")
			if line = h.line("# "); len(h.Names) == 1 {
				continue
			}
		}
		out.WriteString(line)
	}
	return Hosts(out.String())
}

// Set leaves one line for an address, or none if it has no names.
func (text Hosts) Set(h Host) Hosts {
	var out strings.Builder
	pending := ""
	if len(h.Names) > 0 {
		pending = h.line("\t\t# ")
	}
	for line := range strings.Lines(EndLine(string(text))) {
		if have, _ := parseHost(line); have.IP == h.IP {
			line, pending = pending, ""
		}
		out.WriteString(line)
	}
	return Hosts(out.String() + pending)
}

// OneLine refuses words that would break out of their line in a file such as hosts or aliases.
func OneLine(words ...string) error {
	for _, word := range words {
		if strings.ContainsAny(word, "\r\n") {
			return fmt.Errorf("%q holds a line break; give one line", word)
		}
	}
	return nil
}

// Aliases is the text of a mail aliases file.
type Aliases string

// aliasEntry is one alias with its continuation lines, or else a line that is none.
type aliasEntry struct{ name, target, comment, text string }

func (text Aliases) entries() (entries []aliasEntry) {
	for line := range strings.Lines(EndLine(string(text))) {
		body, comment := strings.TrimSpace(line), ""
		if i := strings.Index(" "+strings.ReplaceAll(body, "\t", " "), " #"); i >= 0 {
			kept := strings.TrimSpace(body[:i])
			body, comment = kept, body[len(kept):]
		}
		name, target, isAlias := strings.Cut(body, ":")
		if last := len(entries) - 1; last >= 0 && entries[last].name != "" && body != "" && strings.ContainsAny(line[:1], " \t") {
			entries[last].target, entries[last].text = strings.TrimSpace(entries[last].target+" "+body), entries[last].text+line
		} else if isAlias {
			entries = append(entries, aliasEntry{strings.TrimSpace(name), strings.TrimSpace(target), comment, line})
		} else {
			entries = append(entries, aliasEntry{text: line})
		}
	}
	return entries
}

// Targets returns the target of each alias.
func (text Aliases) Targets() map[string]string {
	targets := map[string]string{}
	for _, entry := range text.entries() {
		if entry.name != "" {
			targets[entry.name] = entry.target
		}
	}
	return targets
}

// Set gives an alias its target, or removes it if that is empty.
func (text Aliases) Set(name, target string) Aliases {
	var out strings.Builder
	entries := text.entries()
	if !slices.ContainsFunc(entries, func(entry aliasEntry) bool { return entry.name == name }) {
		entries = append(entries, aliasEntry{name: name})
	}
	for _, entry := range entries {
		if entry.name != name {
			out.WriteString(entry.text)
		} else if target != "" {
			out.WriteString(name + ": " + target + entry.comment + "\n")
			target = ""
		}
	}
	return Aliases(out.String())
}
