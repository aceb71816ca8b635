package iptables

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/command"
)

// Rule is a rule's matches and target.
type Rule struct {
	Words []string // for iptables
	shown []string // as Salt prints them
}

func (r Rule) String() string { return strings.Join(r.shown, " ") }

// ParseRule reads a rule as a shell would.
func ParseRule(text string) (Rule, error) {
	words, err := command.Split(text)
	return Rule{words, []string{text}}, err
}

// targetOptions belong after the target, in this order.
var targetOptions = strings.Fields(`j jump add-set and-mark and-tos checksum-fill clamp-mss-to-pmtu clustermac ctevents
	ctmask del-set ecn-tcp-remove exist expevents gateway hash-init hashmode helper label local-node log-ip-options
	log-level log-prefix log-tcp-options log-tcp-sequence log-uid mask new nfmask nflog-group nflog-prefix nflog-range
	nflog-threshold nodst notrack on-ip on-port or-mark or-tos persistent queue-balance queue-bypass queue-num random
	rateest-ewmalog rateest-interval rateest-name reject-with restore restore-mark save-mark selctx set-class set-dscp
	set-dscp-class set-mark set-mss set-tos set-xmark strip-options timeout to to-destination to-ports to-source
	total-nodes tproxy-mark ttl-dec ttl-inc ttl-set type ulog-cprange ulog-nlgroup ulog-prefix ulog-qthreshold xor-mark
	xor-tos zone dst-pfx hl-dec hl-inc hl-set hmark-dport-mask hmark-dst-prefix hmark-mod hmark-offset hmark-proto-mask
	hmark-rnd hmark-spi-mask hmark-sport-mask hmark-src-prefix hmark-tuple led-always-blink led-delay led-trigger-id
	queue-cpu-fanout src-pfx to-port addr and-mask delude honeypot or-mask prefix reset reuse set-mac shift static tarpit
	tname ttl random-fully`)

// negation matches "!" or "not" before a value, but not the start of a name such as "notify0".
var negation = lazyregexp.New(`^(?:!\s*|not\s+|not$|not(\d))`)

// builder takes the arguments of a state one by one, in the order that Salt writes them.
type builder struct {
	Rule
	left *value.Dict
	err  error
}

// take removes an argument and returns its items as texts. None and True stand for a flag without a value.
func (b *builder) take(key string) (texts []string, given bool) {
	v, given := b.left.Delete(key)
	if !given {
		return nil, false
	} else if v == nil || v == true {
		return []string{""}, true
	} else if err := function.Convert(v, &texts); err != nil {
		b.err = function.Invalid("%s %v", key, err)
	}
	return texts, true
}

// add adds a flag and a value, which may be several words, as in "tcp-flags: SYN,ACK SYN".
func (b *builder) add(flag, text string) {
	if negation().MatchString(text) {
		text = negation().ReplaceAllString(text, "$1")
		b.Words, b.shown = append(b.Words, "!"), append(b.shown, "!")
	}
	words, err := command.Split(text)
	if err != nil {
		b.err = function.Invalid("cannot read the value of %s: %v", flag, err)
	}
	b.Words = append(append(b.Words, flag), words...)
	b.shown = append(b.shown, strings.TrimSuffix(flag+" "+text, " "))
}

// addText adds a flag and a value that stays one word, whatever it holds.
func (b *builder) addText(flag, text string) {
	if len(text) > 1 && text[0] == '"' && text[len(text)-1] == '"' {
		text = text[1 : len(text)-1] // quotes that were meant for the shell
	}
	b.Words, b.shown = append(b.Words, flag, text), append(b.shown, flag+` "`+text+`"`)
}

// option adds an argument if it is given, after the match that it needs. A list is joined with commas.
func (b *builder) option(key, flag, match string) {
	items, given := b.take(key)
	if !given {
		return
	}
	if match != "" && !slices.Contains(b.shown, "-m "+match) {
		b.add("-m", match)
	}
	prefix := ""
	for i, item := range items {
		if negation().MatchString(item) {
			prefix, items[i] = "! ", negation().ReplaceAllString(item, "$1")
		}
	}
	b.add(flag, prefix+strings.Join(items, ","))
}

// Build makes a rule out of Salt's arguments, such as dport and jump.
func Build(arguments *value.Dict) (Rule, error) {
	b := &builder{left: arguments.Clone()}
	if target, given := b.left.Delete("target"); given {
		b.left.Set("jump", target)
	}
	b.option("if", "-i", "")
	b.option("of", "-o", "")
	if b.left.Has("proto") && b.left.Get("match") != "policy" {
		protocol, _ := b.left.Delete("proto")
		b.left.Set("protocol", protocol)
	}
	b.option("protocol", "-p", "")
	matches, _ := b.take("match")
	for match := range strings.FieldsFuncSeq(strings.Join(matches, ","), func(r rune) bool { return r == ',' }) {
		match = strings.TrimSpace(match)
		b.add("-m", match)
		if slices.Contains([]string{"pknock", "quota2", "recent"}, match) {
			b.option("name_", "--name", "")
		}
	}
	b.option("proto", "--proto", "")
	sets, _ := b.take("match-set")
	for _, set := range sets {
		b.add("-m", "set")
		b.add("--match-set", set)
	}
	b.option("connstate", "--state", "state")
	b.option("dport", "--dport", "")
	b.option("sport", "--sport", "")
	b.option("dports", "--dports", "multiport")
	b.option("sports", "--sports", "multiport")
	if comment, given := b.take("comment"); given {
		if !slices.Contains(b.shown, "-m comment") {
			b.add("-m", "comment")
		}
		b.addText("--comment", strings.Join(comment, ", "))
	}
	if set := b.left.Get("set"); value.Truth(set) && set != true { // else it is the flag of the match recent
		b.option("set", "--match-set", "")
	}
	for _, key := range b.left.Keys() {
		if name := value.Str(key); len(name) == 1 && name != "j" {
			b.option(name, "-"+name, "")
		} else if !slices.Contains(targetOptions, name) {
			b.option(name, "--"+name, "")
		}
	}
	for _, key := range targetOptions {
		if text := b.left.Text(key); strings.ContainsAny(text, " \t\n") && !strings.HasSuffix(key, "-set") {
			b.addText("--"+key, text)
		} else {
			b.option(key, "--"+key, "")
		}
	}
	return b.Rule, b.err
}
