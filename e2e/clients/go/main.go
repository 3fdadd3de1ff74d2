// Drives franz-go or sarama, as the README of the clients folder describes. The library's name
// comes before the action.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// job holds the arguments that every action takes.
type job struct {
	brokers []string
	topic   string
	count   int
}

type driver interface {
	produce(writer, acks, codec string)
	consume(group, protocol string)
	transact(group, target string)
}

func main() {
	if os.Args[1] == "login" {
		login(os.Args[2], os.Args[3], os.Args[4])
		return
	}
	library, action, args := os.Args[1], os.Args[2], os.Args[6:]
	job := job{strings.Split(os.Args[3], ","), os.Args[4], must(strconv.Atoi(os.Args[5]))}
	driver := map[string]driver{"franz-go": franzDriver{job}, "sarama": saramaDriver{job}}[library]
	switch action {
	case "produce":
		for _, writer := range args {
			acks, codec, _ := strings.Cut(writer, ":")
			driver.produce(writer, acks, codec)
		}
	case "consume":
		driver.consume(args[0], args[1])
	case "transact":
		driver.transact(args[0], args[1])
	default:
		log.Fatalf("no action is named %s", action)
	}
}

// numbered gives the value and the header of record n.
func numbered(n int) (value, header []byte) {
	return fmt.Appendf(nil, "%0100d", n), fmt.Append(nil, n)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
