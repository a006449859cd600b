package control

// SnapshotEvery makes snapshots frequent enough for a test.
func (l *Log) SnapshotEvery(records int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.snapshotEvery = records
}

// Restorations is for the test of its sample.
var Restorations = restorations
