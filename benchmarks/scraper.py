"""Scrapes as Prometheus does, and prints how long each scrape took: scraper.py URL COUNT PAUSE"""

import http.client
import sys
import time
import urllib.parse

url = urllib.parse.urlsplit(sys.argv[1])
connection = http.client.HTTPConnection(url.netloc)
headers = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}
for _ in range(int(sys.argv[2])):
    before = time.perf_counter()
    connection.request("GET", url.path, headers=headers)
    connection.getresponse().read()
    print(time.perf_counter() - before)
    time.sleep(float(sys.argv[3]))
