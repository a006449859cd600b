//go:build linux

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
)

const (
	keyPrefix  = "order-"
	keyBytes   = len(keyPrefix) + 9
	valueBytes = 200
	// A key keeps its account, its desk and its region. An account has as many orders at any size.
	ordersPerAccount = 10
	desks            = 10_000
	regions          = 10
	// writeAt is where a value gives the number of its write.
	writeAt = len(`{"id":"","seq":`) + keyBytes
)

// dataset is an endless sequence of writes, numbered from 0. Each pass over the keys has every key once, in an order of
// its own. A write's key and value follow from its number, so any record that comes back can be checked byte for byte.
// Any goroutine may use it.
type dataset struct {
	keys    int
	order   []int
	strides [64]int
	letters []byte
}

func newDataset(keys int) *dataset {
	random := rand.New(rand.NewPCG(1, 0))
	d := &dataset{keys: keys, order: random.Perm(keys), letters: make([]byte, 1<<20)}
	// A prime above any size shares no factor with it, and nor do its powers. So each stride reaches every key.
	const prime = 15_485_863
	for pass, stride := 0, 1; pass < len(d.strides); pass, stride = pass+1, stride*prime%keys {
		d.strides[pass] = stride
	}
	for i := range d.letters {
		d.letters[i] = byte('a' + random.IntN(26))
	}
	return d
}

// order is what a value says, apart from its note.
type order struct {
	key, account, desk, region, cents, quantity int
	sell                                        bool
	noteAt                                      int
}

func (d *dataset) accounts() int { return d.keys / ordersPerAccount }

// bytes is the size of every key with one value.
func (d *dataset) bytes() float64 { return float64(d.keys * (keyBytes + valueBytes)) }

func (d *dataset) keyOf(write int) int {
	return d.order[write%d.keys*d.strides[write/d.keys%len(d.strides)]%d.keys]
}

func (d *dataset) orderOf(write int) order {
	var source rand.PCG
	source.Seed(uint64(write), uint64(write))
	key, bits := d.keyOf(write), int(source.Uint64()>>1)
	return order{
		key: key, account: key % d.accounts(), desk: key % desks, region: key % regions,
		quantity: bits>>8%100 + 1, cents: bits >> 16 % 100_000,
		sell: bits>>62 == 1, noteAt: bits >> 36 % (len(d.letters) - valueBytes),
	}
}

func appendDigits(dst []byte, number, width int) []byte {
	dst = append(dst, make([]byte, width)...)
	for i := range width {
		dst[len(dst)-1-i], number = byte('0'+number%10), number/10
	}
	return dst
}

func appendKey(dst []byte, key int) []byte {
	return appendDigits(append(dst, keyPrefix...), key, keyBytes-len(keyPrefix))
}

// appendValue appends a JSON object of ten fields and valueBytes bytes.
func (d *dataset) appendValue(dst []byte, write int) []byte {
	o, end := d.orderOf(write), len(dst)+valueBytes
	side := "buy"
	if o.sell {
		side = "sell"
	}
	dst = appendKey(append(dst, `{"id":"`...), o.key)
	dst = strconv.AppendInt(append(dst, `","seq":`...), int64(write), 10)
	dst = strconv.AppendInt(append(dst, `,"account":`...), int64(o.account), 10)
	dst = appendDigits(append(dst, `,"desk":"desk-`...), o.desk, 4)
	dst = append(append(dst, `","side":"`...), side...)
	dst = appendDigits(append(dst, `","region":"region-`...), o.region, 1)
	dst = strconv.AppendInt(append(dst, `","price":`...), int64(o.cents/100), 10)
	dst = appendDigits(append(dst, '.'), o.cents, 2)
	dst = strconv.AppendInt(append(dst, `,"tags":["limit","day"],"qty":`...), int64(o.quantity), 10)
	dst = append(dst, `,"note":"`...)
	return append(append(dst, d.letters[o.noteAt:][:end-len(dst)-len(`"}`)]...), `"}`...)
}

// parseKey is quick, since a timed consumer calls it.
func (d *dataset) parseKey(text []byte) (int, error) {
	if len(text) == keyBytes && string(text[:len(keyPrefix)]) == keyPrefix {
		if key, err := strconv.Atoi(string(text[len(keyPrefix):])); err == nil && key >= 0 && key < d.keys {
			return key, nil
		}
	}
	return 0, fmt.Errorf("the key %q was never written", text)
}

// identify returns the number of the write that a record is an exact copy of.
func (d *dataset) identify(key, value []byte) (int, error) {
	digits, _, _ := bytes.Cut(value[min(writeAt, len(value)):], []byte(","))
	write, err := strconv.Atoi(string(digits))
	var scratch [valueBytes]byte
	if err != nil || write < 0 ||
		!bytes.Equal(key, appendKey(scratch[:0], d.keyOf(write))) || !bytes.Equal(value, d.appendValue(scratch[:0], write)) {
		return 0, fmt.Errorf("the key %q has the value %q, which was never written to it", key, value)
	}
	return write, nil
}

// latest gives each key's last write among the first count, which must be at least one pass.
func (d *dataset) latest(count int) []int {
	writes := make([]int, d.keys)
	for write := (count/d.keys - 1) * d.keys; write < count; write++ {
		writes[d.keyOf(write)] = write
	}
	return writes
}

// checkState proves that values, by key, are the state after the first count writes.
func (d *dataset) checkState(values [][]byte, count int) error {
	var want []byte
	for key, write := range d.latest(count) {
		if want = d.appendValue(want[:0], write); !bytes.Equal(values[key], want) {
			return fmt.Errorf("the key %s has the value %q, and not %q", appendKey(nil, key), values[key], want)
		}
	}
	return nil
}
