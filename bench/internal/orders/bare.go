package orders

import (
	"bytes"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// BareLoop decompresses batches and tests their values, and does nothing else. It reuses all of its memory.
type BareLoop struct {
	input bytes.Reader
	lz4   *lz4.Reader
	zstd  *zstd.Decoder
	plain bytes.Buffer
}

// NewBareLoop starts no goroutine, so there is nothing to close.
func NewBareLoop() (*BareLoop, error) {
	unzstd, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	return &BareLoop{lz4: lz4.NewReader(nil), zstd: unzstd}, err
}

// Count gives how many of a batch's values pass.
func (l *BareLoop) Count(b *kmsg.RecordBatch, passes func(value []byte) bool) (count int, _ error) {
	plain, err := l.decompress(b)
	for records := (kbin.Reader{Src: plain}); err == nil && len(records.Src) > 0; {
		record := kbin.Reader{Src: records.VarintBytes()}
		_, _, _, _ = record.Int8(), record.Varlong(), record.Varint(), record.VarintBytes() // up to the key
		if passes(record.VarintBytes()) {
			count++
		}
	}
	return count, err
}

func (l *BareLoop) decompress(b *kmsg.RecordBatch) ([]byte, error) {
	l.plain.Reset()
	switch kgo.CompressionCodecType(b.Attributes) {
	case kgo.CodecNone:
		return b.Records, nil
	case kgo.CodecZstd:
		l.plain.Grow(2 * valueBytes * int(b.NumRecords))
		return l.zstd.DecodeAll(b.Records, l.plain.AvailableBuffer())
	}
	l.input.Reset(b.Records)
	l.lz4.Reset(&l.input)
	_, err := l.plain.ReadFrom(l.lz4)
	return l.plain.Bytes(), err
}
