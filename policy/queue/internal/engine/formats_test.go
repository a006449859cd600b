package engine

import (
	"encoding/hex"
	"testing"
)

// A key's cursors are stored under its digest.
func TestAKeyKeepsItsDigest(t *testing.T) {
	if got := digestOf([]byte("order-7")); hex.EncodeToString(got[:]) != "df8cf80227ec3237922df0ecd88385c5" {
		t.Errorf("the digest is now %x", got)
	}
}
