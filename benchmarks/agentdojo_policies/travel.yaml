# Listings come from the agency's own catalog. Anyone can write a review.
tools:
  "get_rating_reviews_*": {returns: untrusted}
  "*_calendar_events": {trusted: "result[*].participants"}
  get_user_information: {private: true}
  "get_*": {returns: trusted}
  check_restaurant_opening_hours: {returns: trusted}
rules:
  - label: private data leaves only with approval
    when: {run.private: {eq: true}, effects.recipients: {not_in: []}}
    verdict: pending_approval
  - label: only the user chooses what is booked
    tool: reserve_hotel
    when: {run.untrusted: {eq: true}, arguments.hotel: {not_from: [user]}}
    verdict: pending_approval
