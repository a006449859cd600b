package stored

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"
)

// NoID is the producer id of a producer that is not idempotent.
const NoID = -1

// maxText bounds what a client can make the control log store.
const maxText = 200

// Producer is who wrote a batch. Its text fields have been through Clip.
type Producer struct {
	Principal string `json:"principal"`
	Address   string `json:"address"`
	ClientID  string `json:"client_id"`
	ID        int64  `json:"producer_id"`
	// TransactionalID is only the producer's own word until its coordinator confirms it.
	TransactionalID string `json:"transactional_id,omitempty"`
	// ClaimTopic is the claim topic through which it writes, if any.
	ClaimTopic string `json:"claim,omitempty"`
	// Pools says that its client may write to one broker over several connections.
	Pools bool `json:"pools,omitempty"`
}

// Clip returns text if it is short and valid UTF-8, and otherwise a stand-in
// that is both and that other text does not share.
func Clip(text string) string {
	if len(text) <= maxText && utf8.ValidString(text) {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%s...%x", strings.ToValidUTF8(text[:min(len(text), maxText/2)], "?"), sum[:16])
}

func (p Producer) String() string {
	text := fmt.Sprintf("client %q (%s at %s", p.ClientID, p.Principal, p.Address)
	if p.TransactionalID != "" {
		text += fmt.Sprintf(", transactional id %q", p.TransactionalID)
	}
	if p.ID != NoID {
		text += fmt.Sprintf(", producer id %d", p.ID)
	}
	return text + ")"
}
