// Package mergepatch applies and makes JSON merge patches (RFC 7396). It works
// on the text, so numbers keep every digit and members their order. If an object
// repeats a name, the first counts, as in expressions. It is safe for any goroutine.
package mergepatch

import (
	"fmt"

	"penstock/internal/rawjson"
)

// maxDepth is how deep the objects of a patch may be nested.
const maxDepth = 64

var errTooDeep = fmt.Errorf("the patch's objects are nested more than %d deep", maxDepth)

// Apply adds the patched target to dst, on one line. An empty target stands for none.
func Apply(dst, target, patch []byte) ([]byte, error) {
	change, err := rawjson.Parse("the patch", rawjson.View(patch))
	if err != nil {
		return nil, err
	}
	old := ""
	if len(target) > 0 {
		if old, err = rawjson.Parse("the value to be patched", rawjson.View(target)); err != nil {
			return nil, err
		}
	}
	return apply(dst, old, change, 0)
}

func apply(dst []byte, target, patch string, depth int) (_ []byte, err error) {
	if !isObject(patch) {
		return rawjson.AppendCompact(dst, patch), nil
	}
	if depth == maxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, '{')
	var buffer [usualMembers]pair
	for _, member := range pairUp(buffer[:0], target, patch) {
		switch member.right {
		case "null":
		case "":
			dst = rawjson.AppendCompact(appendName(dst, member.name), member.left)
		default:
			if dst, err = apply(appendName(dst, member.name), member.left, member.right, depth+1); err != nil {
				return nil, err
			}
		}
	}
	return append(dst, '}'), nil
}

// Diff adds to dst, on one line, the patch that turns from into to. For equal
// objects it is {}. A patch can only remove a member, not make it null; exact is
// false if applying it leaves out a member that is null in to.
func Diff(dst, from, to []byte) (patch []byte, exact bool, err error) {
	old, err := rawjson.Parse("the old value", rawjson.View(from))
	if err != nil {
		return nil, false, err
	}
	current, err := rawjson.Parse("the new value", rawjson.View(to))
	if err != nil {
		return nil, false, err
	}
	d := differ{exact: true}
	patch, err = d.diff(dst, old, current, 0)
	return patch, d.exact && err == nil, err
}

type differ struct{ exact bool }

func (d *differ) diff(dst []byte, from, to string, depth int) (_ []byte, err error) {
	if !isObject(to) {
		return rawjson.AppendCompact(dst, to), nil
	}
	if depth == maxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, '{')
	var buffer [usualMembers]pair
	for _, member := range pairUp(buffer[:0], from, to) {
		switch member.right {
		case member.left:
		case "", "null":
			d.exact = d.exact && member.right == ""
			dst = append(appendName(dst, member.name), "null"...)
		default:
			if dst, err = d.appendChange(dst, member, depth); err != nil {
				return nil, err
			}
		}
	}
	return append(dst, '}'), nil
}

// appendChange adds nothing for objects that differ only in spacing or order.
func (d *differ) appendChange(dst []byte, member pair, depth int) ([]byte, error) {
	before := len(dst)
	dst = appendName(dst, member.name)
	start := len(dst)
	dst, err := d.diff(dst, member.left, member.right, depth+1)
	if err == nil && isObject(member.left) && string(dst[start:]) == "{}" {
		return dst[:before], nil
	}
	return dst, err
}

func isObject(value string) bool { return value != "" && value[0] == '{' }

func appendName(dst []byte, name string) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(rawjson.AppendQuoted(dst, name), ':')
}
