// Package conformance checks salt-call against answers recorded from Salt 3008.2.
//
//	go test ./integration/conformance                        # Natron
//	go test ./integration/conformance -salt -run /apply-use  # the first Salt in SALT_BINS
//	go test ./integration/conformance -record -run /my-case  # store Salt's answer
//
// A case is one txtar archive, testdata/KIND/NAME.txtar, and runs as the subtest KIND-NAME. The kinds are jinja, yaml,
// pillar, compile, apply, function and system. A system case runs as root in a throw-away overlay of this Debian 12
// host, or of the one in SALT_CHROOT, with no network.
//
//	calls:
//	  - [state.apply, t]
//	detail: [comment]
//	-- states/t.sls --
//	@ROOT@/work/motd: {file.managed: [contents: Welcome]}
//
// The archive's files are written below the case's root: states/ is file_roots, pillar/ is pillar_roots, and work/ is
// the only folder that states change. Programs in bin/ lead the PATH of a system case. @ROOT@, @USER@ and @GROUP@ are
// filled in. After a file's name, "(no newline)" drops the last line break, and "(JSON string)" says that the text
// is given as one, for control characters.
//
// The file expect.json, which -record writes, has one answer for each call: the exit status, the value and, for apply,
// all that work/ holds. The value of an apply is [key, result, keys of changes] for each state, in the order they ran.
//
// The archive begins with its settings, in YAML:
//
//	config   further minion options
//	needs    programs or paths without which the case is skipped; "root" for that user; "ext4" for work/ on that
//	calls    argument lists for salt-call, run in turn on the same root. A list that begins with
//	         "sh" holds a shell script, whose lines of output are the answer.
//	release  the Salt that is the judge, for a module that 3008 has dropped
//	error    in place of expect.json: the last call fails, and prints this word in any case
//	ordered  the order of keys counts
//	fields   keep only these keys of each low chunk
//	detail   also compare these parts of each state's return, such as comment
//	differs  where Natron departs from Salt on purpose: {"at": "PATH|KEY", "natron": VALUE, "why": TEXT}
//	note     where Salt 3006.26 answers otherwise
package conformance
