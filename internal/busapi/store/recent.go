package store

import "sync"

// The bounds of a log's newest records in memory.
const (
	recentRecords = 4096
	recentBytes   = 2 << 20
)

// recent holds the newest records of a log, since nearly every reader is just behind the writer.
type recent struct {
	mu      sync.Mutex
	records []Record // with no gap between their positions
	bytes   int
}

func (c *recent) add(r Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.records); n > 0 && c.records[n-1].Seq+1 != r.Seq {
		c.records, c.bytes = nil, 0
	}
	c.records = append(c.records, r)
	c.bytes += cap(r.Data)
	for len(c.records) > recentRecords || c.bytes > recentBytes {
		c.bytes -= cap(c.records[0].Data)
		c.records[0] = Record{}
		c.records = c.records[1:]
	}
}

// read is Log.Read for a literal subject or Everything. It reports false if it lacks records after the position.
func (c *recent) read(subject string, after uint64) (records []Record, complete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.records) == 0 || after+1 < c.records[0].Seq {
		return nil, false
	}
	size := 0
	for _, r := range c.records[min(after+1-c.records[0].Seq, uint64(len(c.records))):] {
		if size >= ReadBytes || len(records) == ReadRecords {
			break
		}
		if subject == Everything || subject == r.Subject {
			records = append(records, r)
			size += len(r.Data)
		}
	}
	return records, true
}
