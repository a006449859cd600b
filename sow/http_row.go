package sow

import (
	"bytes"
	"strconv"
	"time"

	"penstock/internal/recordjson"
	"penstock/sow/internal/watch"
)

// appendChange is written by hand so that a JSON value appears as it came, with
// its own numbers and order. A row of a snapshot is a change like any other.
func appendChange(dst []byte, change watch.Change, withTable bool) []byte {
	row := change.Row
	if dst = append(dst, '{'); withTable {
		dst = append(append(append(dst, `"table":"`...), change.Table...), `",`...) // a topic's name needs no escapes
	}
	dst, encoding := recordjson.AppendText(append(dst, `"key":`...), row.Key())
	if encoding != "text" {
		dst = append(dst, `,"key_encoding":"`+encoding+`"`...)
	}
	switch {
	case change.Removed != "":
		dst = append(append(dst, `,"reason":"`...), change.Removed...)
	case change.IsJSON:
		dst = append(appendOnOneLine(append(dst, `,"value":`...), change.Value), `,"encoding":"json`...)
	default:
		dst, encoding = recordjson.AppendText(append(dst, `,"value":`...), string(change.Value))
		dst = append(append(dst, `,"encoding":"`...), encoding...)
	}
	if dst = append(dst, '"'); change.Delta {
		dst = append(dst, `,"delta":true`...)
	}
	if change.Removed == "" {
		dst = recordjson.AppendHeaders(dst, row.Headers())
	}
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(row.Partition()), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), row.Offset(), 10)
	dst = time.UnixMilli(row.Timestamp()).UTC().AppendFormat(append(dst, `,"timestamp":"`...), recordjson.TimeLayout)
	return append(dst, `"}`...)
}

// appendOnOneLine keeps a value from ending its event. In JSON, a line break can
// stand only between tokens.
func appendOnOneLine(dst, value []byte) []byte {
	start := len(dst)
	if dst = append(dst, value...); bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 {
		return dst
	}
	for i := start; i < len(dst); i++ {
		if dst[i] == '\n' || dst[i] == '\r' {
			dst[i] = ' '
		}
	}
	return dst
}
