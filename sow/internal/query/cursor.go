package query

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"penstock/internal/expr"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
)

// cursorPrefix tells a cursor from a key, and gives its format.
const cursorPrefix = "~after1."

// Cursor is a row's place in the order of a result. It stays good when the row changes or goes.
type Cursor struct {
	// Values is what the row is sorted by, of which the first expression takes FirstBytes.
	Values     []byte `json:"v,omitempty"`
	FirstBytes int    `json:"f,omitempty"`
	Table      string `json:"t"`
	Key        []byte `json:"k"`
	Partition  int32  `json:"p,omitempty"`
	// Order is a digest of the order.
	Order uint32 `json:"o,omitempty"`
}

// appendPosition adds bytes that sort as the result does.
func (c *Cursor) appendPosition(dst []byte) []byte {
	dst = expr.AppendSortText(expr.AppendSortText(append(dst, c.Values...), c.Table), string(c.Key))
	return binary.BigEndian.AppendUint32(dst, uint32(c.Partition))
}

// moveTo takes the place of a row, which record has loaded if there is an order. It keeps the row's key.
func (c *Cursor) moveTo(order expr.Order, table string, row index.Row, record *expr.Record) {
	if c.Table, c.Key, c.Partition = table, row.KeyBytes(), row.Partition(); len(order) > 0 {
		c.Values = order[:1].AppendKey(c.Values[:0], record)
		c.FirstBytes = len(c.Values)
		c.Values = order[1:].AppendKey(c.Values, record)
	}
}

// CursorAt gives the place of a row.
func (l *Limits) CursorAt(ctx context.Context, plan *Plan, table *Table, row index.Row) (*Cursor, error) {
	c, e := &Cursor{Order: plan.orderDigest()}, l.borrow(ctx)
	defer l.giveBack(e)
	if len(plan.Order) > 0 {
		if err := e.Load(ctx, table, row); err != nil {
			return nil, err
		}
	}
	c.moveTo(plan.Order, table.Name, row, &e.record)
	return c, e.check("order_by", nil)
}

// AfterKey is the cursor for a result in the order of its keys.
func AfterKey(table, key string) *Cursor {
	return &Cursor{Table: table, Key: []byte(key), Partition: math.MaxInt32}
}

// String is what ParseCursor reads. It needs no escapes in a URL.
func (c *Cursor) String() string {
	text, _ := json.Marshal(c) // it has only numbers and text
	return cursorPrefix + base64.RawURLEncoding.EncodeToString(text)
}

// ParseCursor gives nil for text that is not meant as one.
func (p *Plan) ParseCursor(text string) (*Cursor, error) {
	encoded, meant := strings.CutPrefix(text, cursorPrefix)
	if !meant {
		return nil, nil
	}
	var c Cursor
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(decoded, &c) != nil || c.FirstBytes < 0 || c.FirstBytes > len(c.Values) {
		return nil, failure.Parameterf("after", "it is damaged; give an answer's next as it is")
	}
	if c.Order != p.orderDigest() || (len(p.Order) == 0) != (c.FirstBytes == 0) {
		return nil, failure.Parameterf("after", "it is from a query with another order_by")
	}
	return &c, nil
}

func (p *Plan) orderDigest() uint32 {
	var text []byte
	for _, term := range p.Order {
		text = fmt.Appendln(text, term.Expr, term.Descending)
	}
	return crc32.ChecksumIEEE(text)
}

// indexKey gives the cursor's key in an index on the first expression of its order.
func (c *Cursor) indexKey(descending bool) []byte {
	key := slices.Concat([]byte{expr.Own}, c.Values[:c.FirstBytes])
	if descending {
		expr.Invert(key[1:])
	}
	return key
}
