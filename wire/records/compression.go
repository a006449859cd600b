package records

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
)

// maxWindowBytes is the most memory that a zstd frame may ask for. It is what the highest levels use.
const maxWindowBytes = 128 << 20

// Fewer bytes than this gain nothing by compression.
const minCompressedBytes = 256

// Compressor keeps the state of each codec from one batch to the next.
type Compressor [kgo.CodecZstd + 1]kgo.Compressor

// AppendBatches adds the batches of a Builder to dst, with a leader epoch, and compressed where that makes them smaller.
func (c *Compressor) AppendBatches(dst, batches []byte, codec kgo.CompressionCodecType, leaderEpoch int32) []byte {
	for _, plain := range Batches(batches) {
		start, body := len(dst), plain[HeaderBytes:]
		dst = append(dst, plain[:HeaderBytes]...)
		binary.BigEndian.PutUint32(dst[start+leaderEpochAt:], uint32(leaderEpoch))
		if len(body) >= minCompressedBytes && int(codec) < len(c) {
			if compressed, err := c.compress(codec, body); err == nil && len(compressed) < len(body) {
				dst[start+attributesAt+1] |= byte(codec)
				dst = append(dst, compressed...)
				Seal(dst[start:])
				continue
			}
		}
		dst = append(dst, body...)
	}
	return dst
}

func (c *Compressor) compress(codec kgo.CompressionCodecType, plain []byte) (_ []byte, err error) {
	if codec == kgo.CodecNone {
		return plain, nil
	}
	if c[codec] == nil {
		c[codec], err = kgo.DefaultCompressor([]kgo.CompressionCodec{
			kgo.CodecGzip: kgo.GzipCompression(), kgo.CodecSnappy: kgo.SnappyCompression(), kgo.CodecLz4: kgo.Lz4Compression(), kgo.CodecZstd: kgo.ZstdCompression(),
		}[codec])
		if err != nil {
			return nil, err
		}
	}
	compressed, used := c[codec].Compress(new(bytes.Buffer), plain)
	if used != codec {
		return nil, errors.New("the records could not be compressed again")
	}
	return compressed, nil
}

// decompressor keeps each codec's state too. Unlike franz-go's it streams, so its caller can stop at a limit.
type decompressor struct {
	gzip   *gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
	snappy snappyReader
	input  bytes.Reader
}

// open gives the stream of a batch's records, which is good until the next call.
// Snappy cannot be read in less than a block, and limit bounds that.
func (d *decompressor) open(codec kgo.CompressionCodecType, compressed []byte, limit int) (_ io.Reader, err error) {
	d.input.Reset(compressed)
	switch codec {
	case kgo.CodecSnappy:
		d.snappy.reset(compressed, limit)
		return &d.snappy, nil
	case kgo.CodecGzip:
		if d.gzip == nil {
			d.gzip = new(gzip.Reader)
		}
		return d.gzip, d.gzip.Reset(&d.input)
	case kgo.CodecLz4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(&d.input)
		return d.lz4, nil
	case kgo.CodecZstd:
		if d.zstd == nil {
			if d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindowBytes)); err != nil {
				return nil, err
			}
		}
		// Given a bytes.Reader that it knows, the decoder would not stream, and so have no limit.
		return d.zstd, d.zstd.Reset(struct{ io.Reader }{&d.input})
	}
	return nil, fmt.Errorf("the codec %d is not known", codec)
}

// snappyReader reads one raw block, or the framing of Java's library.
type snappyReader struct {
	input, block, unread []byte
	framed               bool
	limit                int
}

func (s *snappyReader) reset(input []byte, limit int) {
	const magic, headerBytes = "\x82SNAPPY\x00", 16
	*s = snappyReader{input: input, block: s.block, limit: limit, framed: len(input) >= headerBytes && string(input[:len(magic)]) == magic}
	if s.framed {
		s.input = input[headerBytes:]
	}
}

func (s *snappyReader) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		block := s.input
		if len(block) == 0 {
			return 0, io.EOF
		}
		if s.input = nil; s.framed {
			if len(block) < 4 || int64(binary.BigEndian.Uint32(block)) > int64(len(block)-4) {
				return 0, errors.New("a snappy block is cut short")
			}
			end := 4 + int(binary.BigEndian.Uint32(block))
			block, s.input = block[4:end], block[end:]
		}
		size, err := s2.DecodedLen(block)
		if err == nil && size > s.limit {
			err = fmt.Errorf("%w: a snappy block has %d bytes", ErrTooLarge, size)
		}
		if err == nil {
			s.block, err = s2.Decode(s.block[:cap(s.block)], block)
		}
		if err != nil {
			return 0, err
		}
		s.unread = s.block
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}
