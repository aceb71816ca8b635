// Package trees compares Natron's pillars and templates with real Salt's, on
// public state trees that are kept outside the repository.
//
// SALT_TREES names a folder with one tree in each subfolder. A tree is a formula
// with a pillar.example, or has the folders salt and pillar. Some trees contact outside
// hosts while they render. So templates get only a few execution modules, and both Salt
// and Natron run with no network. Read a tree first all the same: the modules file and cp,
// and filters such as dns_check, stay available.
package trees
