package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// login writes a record and reads it back with franz-go, as the README of the clients folder
// describes.
func login(bootstrap, topic, files string) {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(files + "/ca.crt")))
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...),
		kgo.ConsumerGroup(topic),
		kgo.ConsumeTopics(topic),
	}
	if password := string(must(io.ReadAll(os.Stdin))); password != "" {
		options = append(options, kgo.SASL(scram.Auth{User: "shop", Pass: password}.AsSha512Mechanism()))
	} else {
		pair := must(tls.LoadX509KeyPair(files+"/tls.crt", files+"/tls.key"))
		config.Certificates = []tls.Certificate{pair}
	}
	client := must(kgo.NewClient(append(options, kgo.DialTLSConfig(config))...))
	defer client.Close()
	record := kgo.Record{Topic: topic, Value: []byte(topic)}
	check(client.ProduceSync(context.Background(), &record).FirstErr())
	fetches := client.PollFetches(context.Background())
	check(fetches.Err())
	fmt.Printf("%s\n", fetches.Records()[0].Value)
}
