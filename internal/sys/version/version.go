// Package version says which Natron this is, and which Salt it follows.
package version

// Salt is the release whose behaviour Natron follows, and reports as saltversion.
const Salt = "3008.2"

// Natron is set at link time for a release.
var Natron = "0.2.0"
