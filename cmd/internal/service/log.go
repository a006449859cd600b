package service

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"penstock/cmd/internal/config"
)

// In each second, a message is written this many times and then one time in this many.
const logBurst, logThereafter = 100, 100

// logs is the process's log. Audit lines pass whatever the level, and are never sampled.
type logs struct {
	main, audit *zap.Logger
	level       zap.AtomicLevel
}

func newLogs(settings config.Log, out io.Writer) logs {
	layout := zap.NewProductionEncoderConfig()
	layout.TimeKey, layout.EncodeTime = "time", zapcore.ISO8601TimeEncoder
	layout.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(layout)
	if settings.Format == "json" {
		encoder = zapcore.NewJSONEncoder(layout)
	}
	sink := zapcore.Lock(zapcore.AddSync(out))
	l := logs{level: zap.NewAtomicLevel()}
	l.configure(settings)
	l.main = zap.New(zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, sink, l.level), time.Second, logBurst, logThereafter))
	l.audit = zap.New(zapcore.NewCore(encoder, sink, zap.InfoLevel)).Named("audit")
	return l
}

func (l logs) configure(settings config.Log) {
	level, _ := zapcore.ParseLevel(settings.Level) // the loader has checked it
	l.level.SetLevel(level)
}
