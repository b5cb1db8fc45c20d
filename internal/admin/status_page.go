package admin

import (
	"embed"
	"net/http"
)

//go:embed page
var pageFiles embed.FS

// pagePolicy lets the page load its own files and read its own broker, and no
// more. Trusted types with no policy make the browser refuse to parse any string
// as markup, so a name stays text even if a script has a bug.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// pageRoutes names each file's type, which would otherwise depend on the machine's MIME tables.
func pageRoutes() []route {
	const script = "text/javascript; charset=utf-8"
	routes := []route{{"GET /{$}", servePageFile("page/index.html", "text/html; charset=utf-8")}}
	for name, contentType := range map[string]string{
		"page/icon.svg":    "image/svg+xml",
		"page/style.css":   "text/css; charset=utf-8",
		"page/main.js":     script,
		"page/text.js":     script,
		"page/lists.js":    script,
		"page/timeline.js": script,
	} {
		routes = append(routes, route{"GET /" + name, servePageFile(name, contentType)})
	}
	return routes
}

func servePageFile(name, contentType string) func(*backend, http.ResponseWriter, *http.Request) error {
	return func(_ *backend, w http.ResponseWriter, _ *http.Request) error {
		content, err := pageFiles.ReadFile(name)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		_, _ = w.Write(content) // the client has disconnected if this fails
		return nil
	}
}
