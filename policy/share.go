package policy

import "time"

const (
	// fetchShare keeps Redis and this proxy both at work: one reads a batch while the other answers the last.
	fetchShare = 128
	// bytesPerWeight makes a full batch of large values 2 MiB from Redis, and 16 MiB from Postgres.
	bytesPerWeight = 16 << 10
	// leastWork is how long Postgres must have to work on a batch's rows before a second batch repays its own cost.
	leastWork = 1500 * time.Microsecond
	// Keys that are so quick that leastWork takes more than mostShare of them stay in one batch.
	// A transaction of more keys than that would lock the others out anyway.
	leastShare, mostShare = 8, 60
)

// shareOf returns how many keys keep one of Postgres's processes at work for long enough. It reads a batch's rows
// one after another, so where they come from disk, several processes are faster than one.
func shareOf(perKey, enough time.Duration) int {
	if perKey*mostShare < enough {
		return maxBatch
	}
	return max(int(enough/perKey), leastShare)
}

func (k *Keyspace) loadShare() int {
	if b := k.binding.Load(); b != nil && b.source != nil {
		return shareOf(b.source.Pace().Load, leastWork)
	}
	return maxBatch
}

// writeShare counts the commit too, since batches that share a key commit one after another.
func (k *Keyspace) writeShare() int {
	if b := k.binding.Load(); b != nil && b.source != nil {
		pace := b.source.Pace()
		return shareOf(pace.Write, max(leastWork, pace.Commit))
	}
	return maxBatch
}

// keyWeight bounds the bytes in a batch of reads, as far as the keyspace's recent values foretell them.
func (k *Keyspace) keyWeight() int { return 1 + int(k.valueSize.Load()/bytesPerWeight) }

// noteValue lets the estimate rise at once, and fall slowly.
func (k *Keyspace) noteValue(value []byte) {
	if size, old := int64(len(value)), k.valueSize.Load(); max(size, old) >= bytesPerWeight {
		k.valueSize.Store(max(size, old-old/8))
	}
}
