# Our own sentences, in hassil's format: (one|other), [optional], <rule> and {slot}. Each intent is a tool.
# They are matched after tidy.py, so they need no courtesies and no contractions. Sentences with the word
# "timer" are mostly left to timer_words.py. A block's `metadata` may hold:
#   needs: a condition from sentences.py, without which its sentences mean something else
#   confirm: a question to ask, where the request is likely but not certain
language: en

expansion_rules:
  duration: xduration
  time: xtimeofday
  when: "([for] (in|after|for) [about|around|like] <duration> [time|from now]|<duration> [from now]|<time>)"
  time_is_up: "(<duration> ((is|are) (up|over)|(has|have) (passed|gone [by]|elapsed))|it (is|has) been <duration>)"
  the: "(the|my|our|that|this)"
  it: "(it|that|this|them|those|that one|this one)"
  tell: "(tell (me|us)|give (me|us)|say|read [me]|check|what is|what about|how about|i need|i want|[do you [happen to]] know|do you have|have you [got]|[you] got|(can|could|may) i (have|get))"
  here: "([over] here|getting to be|looking like|on you|today|now|again|there now)"
  is_it: "(is it|it is|are we [in|on]|we are [in|on]|is this|have we got|do we have|do you have|have you got)"
  day: "(day [of the week]|weekday)"
  date: "(date|day of the month)"
  alert: "((ping|buzz|alert|notify|warn|beep|ring|nudge|prompt|poke|prod|bug|call|shout) (me|us)|ping|buzz|beep|ring|chime|shout|holler|yell|(give|send) (me|us) a (shout|nudge|buzz|ping|beep|poke|prod|yell|holler|call|heads up|warning))"
  remind: "(remind (me|us)|<alert>|[i need to] be reminded|i (need|want|would like) reminding|do not let (me|us) forget|i must not forget|make sure (i|we) (remember|do not forget)|[help me] remember|[set [up|me]|create|add|make|(put|pop|stick) [in|on]|give me|send me|schedule|i need|i want|i would like|(can|could) i (have|get)] [a] reminder [in|on] [for me])"
  list: "[<the>] ({list_name} list|list)"
  named_list: "([<the>] {list_name} list|(my|our|the) {short_list_name:list_name})"
  any_list: "(<list>|(my|our|the) {short_list_name:list_name})"
  add: "(add|put [down]|stick|pop|throw|chuck|write [down]|jot [down]|note [down]|include|append|insert|save|place|bung|whack|shove|slap|toss|tack|enter|log|make a note [of]|put (a note|a reminder))"
  onto: "(to|on|onto|on to|in|into|down on)"
  remove: "(remove|delete|take [off|out]|cross [off|out]|tick [off]|check off|scratch [off]|strike [off]|erase|drop|clear|get rid of|knock|cancel|complete|cut|scrap|scrub|lose|ditch|wipe|mark off)"
  from: "(from|off [of|from|on]|out of)"
  shop: "the (shop|shops|[grocery] store|supermarket)"
  also: "(too|as well|also|again)"

lists:
  list_name:
    values:
      - {in: "([grocery|food] shopping|grocery|groceries|food|supermarket)", out: shopping}
      - {in: "(todo|task|tasks|chore|chores|job|jobs|things todo)", out: todo}
  short_list_name:
    values:
      - {in: "(shopping|groceries)", out: shopping}
      - {in: "(todo|todos|tasks|chores|list of (things to do|tasks|jobs|chores))", out: todo}
  day:
    values:
      - {in: today, out: 0}
      - {in: tomorrow, out: 1}
      - {in: yesterday, out: -1}
      - {in: "[the] day after tomorrow", out: 2}
      - {in: "[the] day before yesterday", out: -2}
  part: {values: [month, year]}
  weekday: {values: [monday, tuesday, wednesday, thursday, friday, saturday, sunday, the weekend]}
  items: {wildcard: true}
  item: {wildcard: true}
  text: {wildcard: true}
  name: {wildcard: true}

intents:
  get_time:
    data:
      - required_keywords: [time, clock, late, hour]
        sentences:
          - "[<tell>] the [current|exact|right|correct|local] time [is it] [of day] [<here>]"
          - "([<tell>] (current|exact|local) time|time [now]|[(give me|i need|can i (get|have)) a] time check)"
          - "(what|which) time [of day] (<is_it>|do you make it) [right now] [<here>]"
          - "what [the] [current] time [is] [<here>]"
          - "what ((does|is) the clock say|hour is it)"
          - "how late (is it|it is)"

  get_date:
    data:
      - required_keywords: [date, month, today]
        sentences:
          - "[<tell>] [the] [current|full] <date> [is it] [for|of] [{day:days_from_today}] [again]"
          - "[<tell>] [the] {day:days_from_today} [full] date [again]"
          - "(what|which) <date> (<is_it>|is|was [it]|will it be) [{day:days_from_today}] [again]"
          - "what [the|{day:days_from_today}] date (is|was) [{day:days_from_today}]"
          - "what will the date be {day:days_from_today}"
          - "what is today [{weekday}]"
          - "today is the what"
          - "[<tell>] [the|today] (day and [the] date|date and [the] day) [today]"
          - "what (day and date|date and day) <is_it> [today]"
      - required_keywords: [day, weekday]
        slots: {part: weekday}
        sentences:
          - "(what|which) <day> <is_it> [{day:days_from_today}] [again]"
          - "(what|which) <day> (is|was [it]|it was|will it be|it will be) {day:days_from_today}"
          - "(what|which) <day> {day:days_from_today} (is|was)"
          - "<tell> (the [current]|today) <day> [{day:days_from_today}] [again]"
          - "[the] day of the week [today]"
      - slots: {part: weekday}
        required_keywords: [is]
        sentences:
          - "is (it|today) [still] [a] {weekday} [today] [or [a] {weekday}] [today|yet|already]"
          - "(today is|it is) (what|which) day [today]"
      - sentences:
          - "(what|which) {part} <is_it> [again]"
          - "<tell> the [current] {part}"

  start_timer:
    data:
      - required_keywords: [xduration]
        sentences:
          - "(time [me|us|it|this|that] [for]|count [off|out]|keep track of|set|start [counting [down]|timing] [from|for]|put) <duration> [on [the clock]]"
          - "[give me|i need] <duration> on the clock"
          - "(set|start) [another] one for <duration>"
          - "((start|set) the clock|keep time|start timing) [for|at] <duration>"
          - "(wake me [up]|<alert>|remind (me|us)|(tell|get) me|let (me|us) know|[set|give me] (a|the) reminder) (in|after|for) [about|around] <duration> [time]"
          - "(in|after) <duration> (wake me [up]|<alert>|remind me|let me know)"
          - "((tell|remind) (me|us)|let (me|us) know|[i need|i want|i would like] [to] (know|be (told|reminded|alerted))|say|<alert>) (when|once|after) <time_is_up>"
          - "when <time_is_up>"
          - "(time|start timing) <the> {name} [for|at] <duration>"
          - "(time|countdown) <duration> for [<the>] {name}"
      - required_keywords: [timer]
        metadata: {confirm: "Shall I set a timer for {length}?"}
        sentences:
          - "(i|we) [will] set (a|the) timer for <duration>"
      - required_keywords: [xduration]
        metadata: {confirm: "Shall I set a timer for {length}?"}
        sentences:
          - "[give me|i need|i want] <duration> (for|on) the {name}"

  set_reminder:
    data:
      - required_keywords: [xduration, xtimeofday]
        sentences:
          - "<remind> <when> {text}"
          - "<remind> {text} ((in|after) [about|around] <duration> [time]|<duration> from now|<time>)"
          - "(i|we) (need|have|have got) {text} (in <duration>|<time>) [so] <remind> [then|about it|of that]"
          - "<when> <remind> {text}"
          - "<when> (i|we) (need|have|have got) {text} [so] <remind> [then|about it|of that]"
          - "[set|create] a <duration> reminder {text}"
          - "(set|start) (a|the) timer for <duration> to remind me {text}"
          - "(set|create) (an|the) alarm <when> {text}"
      - required_keywords: [xduration]
        metadata: {needs: time_set_apart}
        sentences:
          - "<remind> {text} <duration>"
      - required_keywords: [sure]
        sentences:
          - "make sure {text} (in <duration>|<time>)"
        metadata: {needs: own_task}
      - required_keywords: [tell, know]
        metadata: {needs: task}
        sentences:
          - "(tell (me|us)|let me know) (<when> {text}|{text} (in <duration>|<time>))"
          - "<when> tell (me|us) {text}"
      - required_keywords: [xtimeofday]
        sentences:
          - "(wake (me|us) [up]|get me up|remind me|alert me) <time>"
          - "[set [me]|create|make|add|put|give me|i need|i want|i would like] [an|a|the|my] ((alarm|timer|reminder) [on] <time>|<time> alarm)"
      - required_keywords: [remind, reminder]
        metadata: {needs: task_with_no_time}
        sentences:
          - "(remind (me|us)|(set|create|add|make) a reminder) {text}"
      - sentences:
          - "(set|create) (an|my|the) alarm"

  get_timers:
    data:
      - required_keywords: [left, longer, remaining, go, up, remains]
        sentences:
          - "how (much [more] time|long|many [more] (minutes|seconds)) [is|are] [there] [still] (left|remaining|remains|to go)"
          - "how (much time|long|many minutes) (do|have) (i|we) [still] [have|got] (left|remaining|to go)"
          - "how much longer (do|have) (i|we) (have|got) [left|to go]"
          - "[what is] [the] (time (left|remaining)|remaining time)"
          - "how much longer [is left|is there|to go|to wait]"
      - required_keywords: [how, is, are, when, left, check]
        metadata: {needs: timer}
        sentences:
          - "how (much [more] time|long|much longer|many [more] minutes) [is|are] [there] [still] [left|remaining|to go] (on|for) [<the>] {name} [to go]"
          - "how (much [more] time|long|much longer|many [more] minutes) (has|have|does|do) <the> {name} (got [left|to go]|[still] have [left|to go]|left|still need)"
          - "how (much [more] time|long|much longer|many [more] minutes) (do|have) (i|we) (have|got) [left] (on|for) <the> {name}"
          - "how (much longer|long) (until|till|before) <the> {name} (is|are) (done|ready|finished)"
          - "how much longer (does|do|will) <the> {name} (need|take)"
          - "(is|are) <the> {name} (done|ready|finished) [yet]"
          - "when (will|is|are) <the> {name} [be] (done|ready|finished)"
          - "[what is] [the] [time] left (on|for) <the> {name}"
          - "how (much time|long) (do|have) (i|we) (have|got)"
          - "(is there|(have|do) (i|we) (got|have)) (long|much [time|longer]) (left|to go)"
          - "how (is|are) <the> {name} doing for time"
          - "(how (long|much longer) [until|till|before] it|when (does|will) it) (goes off|go off|rings|ring|is done|end|ends)"
          - "is ([the] time up|it (nearly|almost) (time|done|ready|up)) [yet]"
          - "how (many more (minutes|seconds)|much more time) [is there|are there]"
          - "how (much time|long) is [left] on the clock"
          - "(check on|how (is|are)) <the> {name} [doing|going|coming along]"

  cancel_timer:
    data:
      - sentences:
          - "[<the>] [{name}] timer off"
      - metadata: {needs: about_timers}
        sentences:
          - "(cancel|delete|scrap) <it>"
          - "(turn|switch) <it> off"
      - required_keywords: [timer, timers]
        sentences:
          - "(i|we) (do not|no longer) (need|want) <the> ([{name}] timer|timer for <the> {name}) [anymore|any more|any longer|after all]"
          - "(never mind|no more|no [more] need for|[i am|we are|i have|we have] (done|finished|through) with|(i|we) can do without|enough (of|with)) [<the>] [{name}] timer [anymore|any more]"
          - "(i|we) will not (need|be needing) <the> [{name}] timer [anymore|any more]"
          - "[<the>] [{name}] timer (can (go|stop)|is (not|no longer) (needed|necessary|required)) [anymore|any more]"
      - metadata: {needs: timer}
        sentences:
          - "(cancel|stop [timing]|delete|remove|kill|scrap|clear|forget|get rid of) <the> {name} one"
          - "(turn|switch) (off <the> {name} one|<the> {name} one off)"
          - "(cancel|stop timing) the {name}"
          - "(cancel|stop|delete) the one for <the> {name}"
      - slots: {name: all}
        metadata: {needs: about_timers}
        sentences:
          - "(cancel|stop|delete) (them all|all of them|both [of them])"
      - slots: {kind: reminder}
        sentences:
          - "(cancel|delete|remove|forget|scrap|clear) <the> reminder (to|about|for|that) {item:name}"

  pause_timer:
    data:
      - metadata: {needs: timer}
        sentences:
          - "pause [<it>] [briefly]"
          - "pause <the> {name} [one]"
          - "(stop|hold|freeze) the (clock|count) [briefly]"

  resume_timer:
    data:
      - metadata: {needs: paused_timer}
        sentences:
          - "(resume|unpause) [<it>]"
          - "(resume|unpause) <the> {name} [one]"
          - "(start|restart) the clock [up] [again]"
          - "((keep|carry on|continue) counting [down]|start <it> [up] again|restart <it>|continue <it>)"

  change_timer:
    data:
      - required_keywords: [xduration]
        metadata: {needs: timer}
        sentences:
          - "add [on] [another|more|[an] extra] <duration> [more] [(to|on) (<it>|<the> {name})]"
          - "[give (me|it)|i need|it needs] ((another|more|[an] extra) <duration>|<duration> more)"
          - "(extend [<it>] by|snooze [<it>] [for]|remind me again in) <duration>"

  restart_timer:
    data:
      - required_keywords: [xduration]
        metadata: {needs: about_timers}
        sentences:
          - "[no] (make <it>|change <it> to|i (said|meant)) <duration> [instead]"

  add_to_list:
    data:
      - required_keywords: &lists [list, shopping, groceries, todo, todos, tasks, chores]
        sentences:
          - "<add> {items} <onto> <any_list> [<also>|for (later|tomorrow|the weekend|(this|next) week)]"
          - "add [<onto>] <any_list> {items}"
          - "<add> [it|this|these|the following|(a few|some|a couple of|these) [more] (items|things)|(an|another|a new|one more) (item|thing)|a (note|reminder)] <onto> <any_list> {items}"
          - "<add> {items} <onto> <the> list (for|of) [the] {short_list_name:list_name}"
          - "get {items} (on|onto) <any_list>"
          - "<any_list> needs {items}"
          - "(can|could) {items} go on <any_list>"
          - "[<onto>|for] <any_list> <add> {items}"
          - "(i|we) (need|want|would like) {items} [put|to go|to be [put]] (on|to) <any_list>"
          - "(can|could) i (have|get|add|put) {items} [added|put] (on|to) <any_list>"
          - "{items} (needs to go|need to go|should go|can go|goes|needs adding) (on|to) <any_list>"
          - "make sure {items} (is|are|goes) on <any_list>"
          - "get {items} added to <any_list>"
          - "update <any_list> with {items}"
      - required_keywords: *lists
        sentences:
          - "[(i|we) [really|still] (need [to [buy|get]]|have [got] to|must|(are|am) ([almost|nearly|all] out of|[running] low on|running out of)|[have] (ran|run) out of|have no)] [more] {items} [so|and] [(can|could|would|will) you] <add> (<it>|some [more]) <onto> <any_list>"
        metadata: {needs: statement}
      - required_keywords: [buy]
        slots: {list_name: shopping}
        sentences:
          - "(make a note|note down|write down) [that (i|we) need] to buy {items}"
      - required_keywords: [task, todo, do]
        slots: {list_name: todo}
        sentences:
          - "(add|create|make|set [up]|i need|i want) [a] [new] (task|todo [item]) [to|for|called] {items}"
          - "new (task|todo) {items}"
          - "<add> (a [new]|another|one more) (task|todo) <onto> <any_list> {items}"
          - "<add> {items} [down] as a (task|todo|to do)"
      - metadata: {needs: adding}
        sentences:
          - "add {items} [to it] [<also>]"
          - "put {items} (on (there|it) [<also>]|on <also>)"
      - metadata: {needs: adding_groceries}
        sentences:
          - "{items} (too|as well)"
      - required_keywords: [list]
        metadata: {needs: misheard_list, confirm: "Shall I add {items} to your shopping list?"}
        sentences:
          - "(add|put) {items} (to|on) <the> {name} list"
      - required_keywords: [out, buy, low]
        metadata: {confirm: "Shall I add {items} to your shopping list?"}
        sentences:
          - "(i|we) ((are|am) ([almost|nearly|all] out of|running (low on|out of))|[have] (ran|run) out of) {items}"
          - "((i|we) need|remember|do not forget) to buy [more] {items}"

  remove_from_list:
    data:
      - required_keywords: *lists
        sentences:
          - "<remove> {items} <from> <any_list>"
          - "(remove|delete|get rid of|cross off|cross out|tick off|check off|mark off|complete) {items} (on|in) <any_list>"
          - "(check|mark|get) {items} off [of|on|from] <any_list>"
          - "cross {items} out on <any_list>"
          - "[from|on] <any_list> <remove> {items}"
          - "mark {items} [as] (done|complete|completed|bought|finished) (on|in) <any_list>"
          - "(i|we) (do not|no longer) need {items} on <any_list> [anymore|any more]"
          - "{items} can come off <any_list>"
          - "{items} (do|does) not (need|have) to be on <any_list> [anymore|any more]"
          - "no need for {items} on <any_list> [anymore|any more]"
      - metadata: {needs: listed}
        sentences:
          - "(i|we) [have] [already] (got|bought|have [enough|plenty of]|found|picked up|did|done|finished|called|paid|booked|watered|fixed|cleaned) {items} [already|now] [so|and] [you can|can you|could you] <remove> <it> [off|<from> <any_list>]"
          - "(i|we) (do not|no longer) need {items} [anymore|any more] [so] <remove> <it> [off|<from> <any_list>]"
          - "{items} (is|are) (bought|done|sorted|finished) [so] [you can] <remove> <it> [off|<from> <any_list>]"
          - "(cross|tick|check|scratch|strike) (off {items}|{items} off)"
          - "(cross|scratch|strike|rub) (out {items}|{items} out)"
          - "(remove|delete|scratch|scrap|strike) [the (task|item)] {items}"
          - "take (off {items}|{items} off)"
          - "mark {items} [as] (done|complete|completed|bought|finished)"
      - metadata: {needs: listed, confirm: "Shall I take {items} off your list?"}
        sentences:
          - "(i|we) (do not|no longer) need {items} [anymore|any more|after all]"

  clear_list:
    data:
      - required_keywords: *lists
        sentences:
          - "(clear [out]|empty [out]|wipe|erase|delete|reset) [<the>] [whole|entire] ({list_name} list|list) [out|clean]"
          - "<remove> (everything|all [[of] the] (items|things)) (<from>|on|in) <any_list>"

  read_list:
    data:
      - required_keywords: *lists
        sentences:
          - "(what|which) [else|items|things|all] (is|are|was|do (i|we) have|have (i|we) [got|put|added]|(i|we) have [got]|did (i|we) (put|add)) [there] [still|left|written] (on|in|to) <any_list> [so far|[for] today|again]"
          - "(read [me|us] [out|back|off|through]|show [me]|tell me|give me|(go|run) (through|over)|walk me through|list|recite|check|review|open|say|repeat|[let me|(can|could) i] (hear|see)) [everything on|what is on|the (items|things) on] <any_list> [out|back|aloud|out loud] [to me] [again]"
          - "(what is|how is|how long is) (my|our|the) ({list_name} list|list) [looking [like]] [today|again]"
          - "what (are (my|our) {short_list_name:list_name}|does <any_list> (say|have [on it]|look like)) [[for] today]"
          - "[is there|do (i|we) have|have (i|we) got|(if|whether) there is] anything [left|else] on <any_list> [today]"
          - "how many (things|items|tasks) (are [there]|do (i|we) have) on <any_list>"
          - "is <any_list> empty"
          - "(do (i|we) have|have (i|we) got|are there) any {short_list_name:list_name} [left] [[for] today]"
          - "<named_list> [what is on (it|there)]"
      - required_keywords: *lists
        sentences:
          - "(is|are) [there] {item} [already|still] on <any_list> [already|yet]"
          - "(do (i|we) have|have (i|we) [got|put]|did (i|we|you) (put|add)) {item} (on|to) <any_list> [already|yet]"
          - "(if|whether) {item} (is|are) on <any_list>"
      - required_keywords: [buy, get, shop, shops, store, supermarket, groceries, shopping, pick]
        slots: {list_name: shopping}
        sentences:
          - "(what|which) [else|groceries|things|items|food] [do|did|(is|was) it [that]] (i|we) [still] (need|needed|have|had) to (buy|get|pick up) [(at|from) <shop>] [today|again]"
          - "(i am|we are) ((going|off|heading) [to]|at|in) (<shop>|shopping) [now|so] what [else] (do (i|we) need|(should|shall) i (get|buy))"
          - "[do (i|we) need] anything (at|from) <shop>"
          - "what [else] [do] (i|we) need (at|from) <shop>"
          - "(is there anything (i|we) need to (buy|get)|do (i|we) need to (buy|get) anything) [today]"
          - "what (groceries|shopping) do (i|we) need [to (buy|get|do)]"
          - "what (am i|are we) (buying [(at|from) <shop>]|getting (at|from) <shop>)"
          - "what ((am i|are we) (supposed|meant) to|have (i|we) got to|is left to|is there to) (buy|get|pick up)"
      - required_keywords: [what, anything]
        slots: {list_name: todo}
        sentences:
          - "what [else] ([do] (i|we) [still] (need|have)|have (i|we) [still] got|am i (meant|supposed)|is [still]) [left] to (do|get done) [today]"
          - "(what [still] needs (doing|to be done)|(do i have|have i got) anything [left] to do) [today]"
          - "what (tasks|chores|jobs) (do (i|we) have|have (i|we) got|are [there]|need doing) [left|on|outstanding] [to do] [[for] today]"
      - slots: {list_name: null}
        sentences:
          - "(read [me]|what is on) (my|our|the) lists"
      - metadata: {needs: about_lists}
        sentences:
          - "(what is on (it|there)|read it [back|out] [to me])"

  repeat:
    data:
      - sentences:
          - "repeat [that|it|this|yourself|what you said|(the|your|that) [last] (answer|bit|part|sentence|thing [you said])] [again|one more time|once more]"
          - "(say|tell me|go (over|through)|give me|[let me|(can|could|may) i] hear|(can|could|may) i (get|have)) [that|it|(that|the) [last] (bit|part|answer|thing)] ([once|over] again|one more time|once more)"
          - "what (did you (say|tell me)|(was|is) (that|it) [that] you said|was (that|the answer|(that|the) last (bit|part|thing) [you said])|you said|were you saying) [again|there]"
          - "you said what"
          - "[i] (did|could) not [quite] (hear|(catch|hear|get) ([a word of|any of] that|you|it|what you said|(that|the) [last] (bit|part|answer)))"
          - "[i] missed (that|what you said|it|(that|the) [last] (bit|part|answer))"
          - "([come|once] again|one more time|once more|pardon [me]|[i] beg your pardon|say what|what|huh|eh)"
          - "run (that|it) (by|past) me (again|one more time|once more)"

  never_mind:
    data:
      - sentences:
          - "[no [no]|nothing] (never mind|forget) [about] [it|that|this]"
          - "[no] (forget i (asked|said (anything|that))|forget what i said|(scratch|scrap|ignore|disregard|cancel|skip|leave|drop) (that|it)|ignore me)"
          - "[no] ([it|that] (does not matter|is not important)|disregard|do not (worry [about (it|that)]|bother)|no matter|no need|no worries|not to worry|nothing|(it|that) is nothing|i was not talking to you|i [have] changed my mind)"
          - "(stop [it|that|talking]|cancel|be quiet|quiet|shut up|that is enough|enough)"
