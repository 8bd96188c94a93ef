package neterr

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/httpretry/httpretry/internal/table"
)

// Names remembers which host names have worked, so that a resolver's lapse can be
// told from a typo. It holds hashes of a few hundred names, and forgets some to make
// room for more. The zero value is empty, and it is safe for concurrent use.
type Names struct {
	// Several slots to a bucket keep two busy names from evicting each other.
	buckets [128][4]atomic.Uint32
}

// Add records name. It writes nothing if the name is there already.
func (n *Names) Add(name string) {
	bucket, mark := n.locate(name)
	for i := range bucket {
		held := bucket[i].Load()
		if held == mark {
			return
		}
		if held == 0 {
			bucket[i].Store(mark)
			return
		}
	}
	bucket[rand.IntN(len(bucket))].Store(mark)
}

// Has reports whether name was added and is not yet forgotten.
func (n *Names) Has(name string) bool {
	bucket, mark := n.locate(name)
	for i := range bucket {
		if bucket[i].Load() == mark {
			return true
		}
	}
	return false
}

// locate returns name's bucket, and the mark that stands for it there, which is never zero.
func (n *Names) locate(name string) (bucket *[4]atomic.Uint32, mark uint32) {
	hash := uint64(table.KeyOf(name))
	return &n.buckets[hash%uint64(len(n.buckets))], uint32(hash>>32) | 1
}
