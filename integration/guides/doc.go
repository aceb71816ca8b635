// Package guides follows each page of docs/guides as its reader would, on hosts that it makes from namespaces.
// That needs root, and the tests skip without it.
//
// A page is read like this:
//
//   - In a console block, "salt1# COMMAND" runs on the host salt1. The lines up to the next command are what it must print.
//     It must exit with 0, unless it ends in a comment such as "# exits with 1".
//   - In that output, "..." stands for any text. Times, durations and fingerprints may differ, and so may the amount of white space.
//     A job's or an event's id stands for the real one, also in later commands.
//   - A block with the comment "# salt1, salt2: /a/path" in one of its first two lines is a file on those hosts.
//   - "continues from [TITLE](PAGE.md)" makes the test follow that page first.
//
// The hosts have stand-ins for systemctl, scp and dpkg. With -deb FILE, the real dpkg installs that package.
package guides
