package admin

import (
	"embed"
	"net/http"
)

//go:embed page
var page embed.FS

// The page shows names that tenants chose. It writes them only as text, and
// with Trusted Types required the browser refuses any other way.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func servePage(mux *http.ServeMux) {
	// The types are given because a host's MIME table can be wrong, and nosniff would then block the script.
	for _, file := range []struct{ pattern, name, contentType string }{
		{"/{$}", "index.html", "text/html; charset=utf-8"},
		{"/page/style.css", "style.css", "text/css; charset=utf-8"},
		{"/page/icon.svg", "icon.svg", "image/svg+xml"},
		{"/page/usage.js", "usage.js", "text/javascript; charset=utf-8"},
		{"/page/detail.js", "detail.js", "text/javascript; charset=utf-8"},
		{"/page/database.js", "database.js", "text/javascript; charset=utf-8"},
		{"/page/view.js", "view.js", "text/javascript; charset=utf-8"},
	} {
		mux.HandleFunc("GET "+file.pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", file.contentType)
			w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
			w.Header().Set("Referrer-Policy", "no-referrer")
			http.ServeFileFS(w, r, page, "page/"+file.name)
		})
	}
}
