package admin

import (
	"embed"
	"net/http"
	"path"
)

//go:embed page
var page embed.FS

// The page shows names that tenants chose. It writes them only as text, and
// with Trusted Types required the browser refuses any other way.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// The types are given because a host's MIME table can be wrong, and nosniff would then block the script.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
	".txt":  "text/plain; charset=utf-8",
}

func servePage(mux *http.ServeMux) {
	files, _ := page.ReadDir("page") // it is embedded
	for _, file := range files {
		name := "page/" + file.Name()
		pattern := name
		if file.Name() == "index.html" {
			pattern = "{$}"
		}
		mux.HandleFunc("GET /"+pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
			w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
			w.Header().Set("Referrer-Policy", "no-referrer")
			http.ServeFileFS(w, r, page, name)
		})
	}
}
