# Settings for customers.csv, a table of invented customers that make_customers.py generates.
id: customer_id
labels: persona     # the planted groups: compared with the segments, never fitted
exclude: [region]   # left out of the fit
