// Package input tests the built binary on what people really give it: files as their editors
// save them, odd names, input past each limit, and ten times the usual amount.
package input
