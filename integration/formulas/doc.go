// Package formulas compares Natron's states with real Salt's on public formulas.
// Each part skips unless these name what it needs:
//
//	SALT_BINS    folders with Salt's programs, joined by ":"; the first is used
//	SALT_TREES   a folder with one formula in each subfolder, named NAME or NAME-formula
//	SALT_CHROOT  a Debian system in a folder, with an /etc/hosts, systemd and ssh, and the formulas'
//	             packages in its apt cache
//
// Formulas run commands while they render, so everything runs without a network,
// which takes root and unshare. Read a formula first all the same.
package formulas
