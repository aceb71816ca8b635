// Package pam holds what the master and natron-pam say to each other: one JSON
// object on that program's standard input, and one on its standard output. The
// password is thus in no argument list and no environment.
package pam

// Program is the name of the program that calls libpam.
const Program = "natron-pam"

// Question asks whether a user may log in.
type Question struct {
	Service   string `json:"service"`
	ConfigDir string `json:"config_dir,omitempty"`
	User      string `json:"user"`
	Password  []byte `json:"password"`
	Host      string `json:"host,omitempty"` // the client's address, for modules such as pam_access
}

// Answer is PAM's verdict.
type Answer struct {
	Admitted bool     `json:"admitted"`
	Reason   string   `json:"reason,omitempty"`
	Groups   []string `json:"groups,omitempty"`
}
