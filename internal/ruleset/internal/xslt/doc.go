// Package xslt runs XSLT 1.0 stylesheets through libxslt, in a binary that is built
// with cgo and the tag xslt. A stylesheet can reach no file and no network, and a
// Stylesheet is safe for any goroutine.
package xslt
