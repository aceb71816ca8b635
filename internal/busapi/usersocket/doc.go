// Package usersocket is the protocol for the commands of unprivileged users, who get no bus connection.
//
// It carries requests and replies only, each as a length and a frame. The kernel names the user, nothing in a request
// is trusted, and the edge behind the socket chooses which endpoints it serves. Requests in flight take from a budget
// of bytes, and a connection over its budget is not read.
package usersocket
