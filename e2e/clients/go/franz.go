package main

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzDriver struct{ job }

var franzAcks = map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck(), "all": kgo.AllISRAcks()}

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func (d franzDriver) produce(writer, acks, codec string) {
	options := []kgo.Opt{
		kgo.SeedBrokers(d.brokers...),
		kgo.RequiredAcks(franzAcks[acks]),
		kgo.ProducerBatchCompression(franzCodecs[codec]),
	}
	if acks != "all" {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	client := must(kgo.NewClient(options...))
	defer client.Close()
	var records []*kgo.Record
	for n := range d.count {
		value, header := numbered(n)
		headers := []kgo.RecordHeader{{Key: "n", Value: header}}
		record := kgo.Record{Topic: d.topic, Key: []byte(writer), Value: value, Headers: headers}
		records = append(records, &record)
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
}

func (d franzDriver) consume(group, protocol string) {
	options := append(d.member(group), kgo.DisableAutoCommit())
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := must(kgo.NewClient(options...))
	defer client.Close()
	for _, record := range d.read(client.PollFetches) {
		fmt.Printf("%s %s %s\n", record.Key, record.Value, record.Headers[0].Value)
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}

// A session rewinds after an abort, so each transaction reads the records anew.
func (d franzDriver) transact(group, target string) {
	options := append(d.member(group), kgo.TransactionalID(group))
	session := must(kgo.NewGroupTransactSession(options...))
	defer session.Close()
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		var copies []*kgo.Record
		for _, from := range d.read(session.PollFetches) {
			to := kgo.Record{Topic: target, Key: from.Key, Value: from.Value, Headers: from.Headers}
			copies = append(copies, &to)
		}
		check(session.Begin())
		check(session.ProduceSync(context.Background(), copies...).FirstErr())
		if committed := must(session.End(context.Background(), commit)); committed != bool(commit) {
			log.Panic("the transaction was aborted")
		}
	}
}

func (d franzDriver) member(group string) []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(d.brokers...),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(d.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	}
}

func (d franzDriver) read(poll func(context.Context) kgo.Fetches) (records []*kgo.Record) {
	for len(records) < d.count {
		fetches := poll(context.Background())
		check(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}
