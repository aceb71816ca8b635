// Package api tests salt-api, the access lists, the logins and the audit trail, on real processes.
package api
