package batch

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire/records"
)

// ErrTooLarge means that records are over the limit once decompressed.
var ErrTooLarge = records.ErrTooLarge

// codecs keeps the state of decompressors, and unlike franz-go's own takes a limit.
type codecs struct {
	decompressor records.Decompressor
	compressors  [kgo.CodecZstd + 1]kgo.Compressor
	plain        bytes.Buffer
}

// decompress gives bytes that are good until its next call.
func (c *codecs) decompress(codec kgo.CompressionCodecType, body []byte, limit int) ([]byte, error) {
	if codec != kgo.CodecNone {
		c.plain.Reset()
		stream, err := c.decompressor.Open(codec, body, limit)
		if err == nil {
			_, err = c.plain.ReadFrom(io.LimitReader(stream, int64(limit)+1))
		}
		if body = c.plain.Bytes(); err != nil {
			return nil, err
		}
	}
	if len(body) > limit {
		return nil, ErrTooLarge
	}
	return body, nil
}

func (c *codecs) compress(codec kgo.CompressionCodecType, body []byte) (_ []byte, err error) {
	if codec == kgo.CodecNone {
		return body, nil
	}
	if c.compressors[codec] == nil {
		c.compressors[codec], err = kgo.DefaultCompressor([]kgo.CompressionCodec{
			kgo.CodecGzip: kgo.GzipCompression(), kgo.CodecSnappy: kgo.SnappyCompression(), kgo.CodecLz4: kgo.Lz4Compression(), kgo.CodecZstd: kgo.ZstdCompression(),
		}[codec])
		if err != nil {
			return nil, err
		}
	}
	compressed, used := c.compressors[codec].Compress(new(bytes.Buffer), body)
	if used != codec {
		return nil, errors.New("the records could not be compressed again")
	}
	return slices.Clip(compressed), nil
}
