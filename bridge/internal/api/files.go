package api

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// wantsApp reports whether a browser is asking for a page, which gets the app whatever the path.
func (x *exchange) wantsApp() bool {
	return x.rest.App != "" && accepted(x.r.Header.Values("Accept"))["text/html"] > 0
}

func (x *exchange) serveFile(path string) error {
	missing := fault(http.StatusNotFound, "there is no such file")
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return missing
	}
	file, err := os.Open(path)
	if err != nil {
		x.warnings.Warn(x.log, "file", "cannot serve a file", "error", err)
		return missing
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// A frame on another origin would let that page steer a user's clicks.
	x.w.Header().Set("Content-Security-Policy",
		strings.Join(append([]string{"frame-ancestors 'self'"}, x.rest.CORSOrigin...), " "))
	http.ServeContent(x.w, x.r, info.Name(), info.ModTime(), file)
	return nil
}

func serveApp(x *exchange) error {
	if x.rest.App == "" {
		return fault(http.StatusNotFound, "no page is served: name one with app in rest_cherrypy")
	}
	return x.serveFile(x.rest.App)
}

func serveFavicon(x *exchange) error { return x.serveFile(x.rest.Favicon) }

// serveStatic follows the links that the operator has put in the folder, as CherryPy does, and lists no folder.
func serveStatic(x *exchange) error {
	if x.rest.Static == "" || !fs.ValidPath(x.suffix) {
		return fault(http.StatusNotFound, "there is no such file")
	}
	return x.serveFile(filepath.Join(x.rest.Static, x.suffix))
}
