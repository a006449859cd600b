// Package console holds the web console's files. They are served as they are,
// and reach the proxy only through its public API. Any goroutine may use it.
package console

import (
	"embed"
	"path"
)

// Policy is the Content-Security-Policy of every file. Trusted Types make the
// browser refuse any string as markup, should a script ever offer one.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed web
var files embed.FS

// File gives one of the files. The types are spelt out, since a machine's own
// table may call a script something that browsers will not run.
func File(name string) (content []byte, mediaType string, found bool) {
	mediaType = map[string]string{
		".html": "text/html; charset=utf-8",
		".css":  "text/css; charset=utf-8",
		".js":   "text/javascript; charset=utf-8",
		".svg":  "image/svg+xml",
	}[path.Ext(name)]
	content, err := files.ReadFile("web/" + name)
	return content, mediaType, err == nil && mediaType != ""
}
