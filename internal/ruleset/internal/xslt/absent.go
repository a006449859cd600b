//go:build !xslt

package xslt

import (
	"context"
	"errors"
)

var errAbsent = errors.New("this penstock was built without XSLT; use the Dockerfile's target xslt, or install libxslt with its headers and run 'make build-xslt'")

// Stylesheet cannot be had in this build.
type Stylesheet struct{}

// Compile says how to get a build that has XSLT.
func Compile([]byte) (*Stylesheet, error) { return nil, errAbsent }

// Transform fails as Compile does.
func (*Stylesheet) Transform(context.Context, []byte, []string) ([]byte, error) {
	return nil, errAbsent
}

// Close does nothing.
func (*Stylesheet) Close() error { return nil }
