#!py
def run():
    return {"answer": {"runner.event.send": [{"tag": "test/answered/" + data["word"]}]}}
