package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/natron-salt/natron/bus/client"
)

func ExampleClient_Run() {
	master, err := client.Dial("")
	if err != nil {
		log.Fatal(err)
	}
	defer master.Close()

	job := client.Job{Target: "web1,gone", TargetType: "list", Function: "test.echo", Args: []any{"hello"}}
	for result, err := range master.Run(context.Background(), job) {
		if err != nil {
			log.Fatal(err)
		}
		if result.Return == nil {
			fmt.Printf("%s is silent: %s\n", result.Minion, result.Silence)
		} else {
			fmt.Printf("%s returned %s with retcode %d\n", result.Minion, result.Return, result.Retcode)
		}
	}
	// Output:
	// web1 returned "hello" with retcode 0
	// gone is silent: it has no accepted key
}

func ExampleClient_Events() {
	master, err := client.Dial("")
	if err != nil {
		log.Fatal(err)
	}
	defer master.Close()

	ctx, start := context.Background(), time.Now()
	for _, version := range []int{1, 2} {
		if err := master.Fire(ctx, "myco/deployed", map[string]int{"version": version}); err != nil {
			log.Fatal(err)
		}
	}
	// A program that saves the last position resumes from it, and misses nothing.
	filter := client.Filter{Tags: []string{"myco/*"}, Since: start}
	for range 2 {
		for event, err := range master.Events(ctx, filter) {
			var data struct{ Version int }
			if err == nil {
				err = json.Unmarshal(event.Data, &data)
			}
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(event.Tag, data.Version)
			filter.After = event.Position
			break
		}
	}
	// Output:
	// myco/deployed 1
	// myco/deployed 2
}

func ExampleClient_Runner() {
	master, err := client.Dial("")
	if err != nil {
		log.Fatal(err)
	}
	defer master.Close()

	up, err := master.Runner(context.Background(), "manage.up", nil, map[string]any{"tgt": "web*"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(up))
	// Output: ["web1"]
}
