// Package conformance checks salt-call against answers recorded from Salt 3008.2.
//
//	go test ./integration/conformance                        # Natron
//	go test ./integration/conformance -salt -run /apply-use  # the first Salt in SALT_BINS
//	go test ./integration/conformance -record -run /my-case  # store Salt's answer
//
// Each line of testdata/*.jsonl is one case:
//
//	name     unique
//	kind     jinja, yaml, pillar, compile or apply
//	files    text by path below the case's root: states/ is file_roots, pillar/ is
//	         pillar_roots, and work/ is the only folder that states change.
//	         @ROOT@, @USER@ and @GROUP@ are filled in.
//	config   further minion options
//	needs    programs without which the case is skipped; "root" for that user
//	calls    argument lists for salt-call, run in turn on the same root
//	expect   one answer for each call: the exit status, the value and, for apply, all
//	         that work/ holds. The value of an apply is [key, result, keys of changes]
//	         for each state, in the order they ran.
//	error    in place of expect: the last call fails, and prints this word in any case
//	ordered  the order of keys counts
//	fields   keep only these keys of each low chunk
//	detail   also compare these parts of each state's return, such as comment
//	note     where Salt 3006.26 answers otherwise
package conformance
