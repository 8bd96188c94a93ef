// Package digest tells whether two runs of bytes are the same without keeping either.
package digest

import (
	"hash/crc32"
	"io"
)

// Sum stands for a run of bytes, and is compared with ==. The zero Sum is that of
// no bytes. It guards against accidents, not against an adversary.
type Sum struct {
	Len int64
	// Processors compute these two CRCs in hardware, which makes the pair
	// several times faster than one 64-bit CRC.
	ieee, castagnoli uint32
}

// Add returns the Sum of the run with p at its end.
func (s Sum) Add(p []byte) Sum {
	castagnoli := crc32.MakeTable(crc32.Castagnoli) // made once, on first use
	return Sum{s.Len + int64(len(p)), crc32.Update(s.ieee, crc32.IEEETable, p), crc32.Update(s.castagnoli, castagnoli, p)}
}

// Write adds p to s.
func (s *Sum) Write(p []byte) (int, error) {
	*s = s.Add(p)
	return len(p), nil
}

// Extend reads r until s is as long as want, and reports whether they are then
// equal. A reader that ends cleanly before that has other bytes, and is no error.
func (s *Sum) Extend(r io.Reader, want Sum) (equal bool, err error) {
	if _, err = io.CopyN(s, r, want.Len-s.Len); err == io.EOF {
		return false, nil
	}
	return *s == want, err
}
