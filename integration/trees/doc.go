// Package trees compares Natron's pillars and templates with real Salt's, on
// public state trees that are kept outside the repository.
//
// SALT_TREES names a folder with one tree in each subfolder. A tree is a formula
// with a pillar.example, or has the folders salt and pillar. Templates get only
// the execution modules that compute, so none runs a command or opens a connection;
// read a tree first all the same, since filters such as dns_check stay available.
package trees
