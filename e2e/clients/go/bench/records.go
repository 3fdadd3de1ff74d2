package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
)

const (
	corpusBytes = 4 << 20
	// Runs differ in how many records they write, so only these are compared between them.
	firstRecords = 10_000
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// corpus is the text that values are cut from. It is the same in every run: a shop's events as
// JSON, which compress as real ones do.
type corpus []byte

func newCorpus() (text corpus) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words string) string {
		choices := strings.Fields(words)
		return choices[random.IntN(len(choices))]
	}
	for at := 1_700_000_000_000; len(text) < corpusBytes; at += random.IntN(50) {
		text = fmt.Appendf(text,
			`{"id":"%016x","time":%d,"type":"%s","customer":{"id":%d,"country":"%s"},`+
				`"item":{"sku":"SKU-%05d","quantity":%d,"cents":%d},"client":{"platform":"%s"}}`,
			random.Uint64(), at, pick("viewed searched added removed ordered paid shipped"),
			random.IntN(1e6), pick("BR DE FR GB IN JP US"), random.IntN(5000), 1+random.IntN(3),
			random.IntN(2e4), pick("android ios web"))
	}
	return text
}

// fill makes value that of record n, which begins with n.
func (c corpus) fill(value []byte, n int) {
	copy(value, c[n*len(value)%(len(c)-len(value)):])
	binary.BigEndian.PutUint64(value, uint64(n))
}

func numberOf(value []byte) int {
	return int(binary.BigEndian.Uint64(value))
}

// ledger sums up a set of records, in whatever order they come.
type ledger struct {
	Count int    `json:"count"`
	Sum   uint32 `json:"sum"`
	First uint32 `json:"first"`
}

func (l *ledger) add(value []byte) {
	sum := crc32.Checksum(value, castagnoli)
	l.Count++
	l.Sum += sum
	if numberOf(value) < firstRecords {
		l.First += sum
	}
}
