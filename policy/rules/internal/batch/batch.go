// Package batch has moved to wire/records.
package batch

import "penstock/wire/records"

// Reader is records.Editor.
type Reader = records.Editor

// The errors of wire/records.
var ErrCorrupt, ErrTooLarge = records.ErrCorrupt, records.ErrTooLarge
