package admin

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"
)

//go:embed page
var pageFiles embed.FS

// pagePolicy lets the page load its own files and read its own broker, and no
// more. Trusted types with no policy make the browser refuse to parse any string
// as markup, so a name stays text even if a script has a bug.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const (
	pageIndex = "page/index.html"
	// pageRequester is the header X-Requested-With of the page's requests.
	pageRequester = "ebb-status-page"
)

// pageRoutes are the page, and the route that only the page needs.
func pageRoutes() []route {
	index := func(_ *backend, w http.ResponseWriter, _ *http.Request) error {
		return writePageFile(w, http.StatusOK, pageIndex)
	}
	return []route{{"GET /{$}", index}, groupRoute()}
}

// pageAsset returns the name of the script, style sheet or icon that r asks for, if any. Those
// need no token: they are the same for every cluster, and the form for the token needs them.
func pageAsset(r *http.Request) (name string, ok bool) {
	name = strings.TrimPrefix(r.URL.Path, "/")
	file, err := fs.Stat(pageFiles, name)
	return name, err == nil && !file.IsDir() && name != pageIndex && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

// writePageFile names each file's type, which would otherwise depend on the machine's MIME tables.
func writePageFile(w http.ResponseWriter, status int, name string) error {
	content, err := pageFiles.ReadFile(name)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", map[string]string{
		".html": "text/html; charset=utf-8",
		".css":  "text/css; charset=utf-8",
		".js":   "text/javascript; charset=utf-8",
		".svg":  "image/svg+xml",
	}[path.Ext(name)])
	w.Header().Set("Content-Security-Policy", pagePolicy)
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.WriteHeader(status)
	_, _ = w.Write(content) // the client has disconnected if this fails
	return nil
}
