"""The things that people commonly buy, cook and time, spelt as they would be on a list."""

import re

from s2s_pipelines.skills.words import key_words, split

_GOODS = (
    # Fruit and vegetables
    "apples apricots artichokes asparagus aubergines avocados bananas basil beans beetroot beets berries "
    "blackberries blueberries broccoli cabbage carrots cauliflower celery cherries chickpeas chili chillies "
    "chives cilantro coconut coriander corn courgettes cranberries cucumber dill eggplant fennel figs fruit "
    "garlic ginger grapefruit grapes herbs kale kiwis leeks lemons lentils lettuce limes mangoes melon mint "
    "mushrooms olives onions oranges parsley parsnips peaches pears peas pepper peppers pineapple plums "
    "potatoes pumpkin radishes raisins raspberries rhubarb rosemary sage salad shallots spinach sprouts "
    "squash strawberries thyme tomatoes turnips vegetables veggies watermelon zucchini "
    "arugula beansprouts cantaloupe celeriac chard clementines collards currants dates edamame gooseberries "
    "lemongrass mandarins nectarines okra papaya pomegranate prunes rocket romaine satsumas scallions "
    "sultanas swede sweetcorn tangerines tarragon watercress yams "
    # Meat, fish and dairy
    "bacon beef burgers butter cheddar cheese chicken chops cod crab cream duck eggs feta fish ham lamb "
    "margarine meat meatballs milk mince mozzarella mussels parmesan pork prawns ribs salami salmon sausages "
    "shrimp steak tofu tuna turkey yoghurt yogurt "
    "anchovies breasts brie brisket buttermilk chorizo clams creamer drumsticks fillets gammon ghee haddock "
    "halloumi kebabs liver lobster mackerel mascarpone oysters pancetta paneer pepperoni prosciutto ricotta "
    "sardines scallops tempeh thighs trout veal venison wings "
    # The larder
    "almonds bagels baguette biscuits bread broth buns cashews cereal chips chocolate cinnamon cocoa "
    "couscous crackers crisps croissants cumin flour granola honey hummus jam jelly ketchup macaroni "
    "marmalade mayo mayonnaise muesli mustard noodles nutmeg nuts oatmeal oats oil oregano paprika pasta "
    "peanuts pesto pickles pita popcorn quinoa rice rolls salsa salt sauce seeds snacks spaghetti spices "
    "stock sugar syrup toast tortillas vanilla vinegar walnuts yeast "
    "allspice barley breadcrumbs brioche bulgur candy capers cardamom cayenne chutney ciabatta cloves "
    "cornflakes cornflour cornmeal cornstarch crumpets dressing extract gelatin gherkins gnocchi grits "
    "guacamole hazelnuts horseradish lard linguine marshmallows miso molasses naan passata paste pecans "
    "penne peppercorns pistachios polenta powder pretzels puree ravioli relish saffron semolina sesame "
    "sourdough sriracha sweets tahini treacle turmeric "
    # Dishes and drinks
    "beer brownies cake casserole cider coffee cola cookies cupcakes curry custard dough dumplings fries "
    "gravy ice juice lasagna lasagne lemonade loaf muffins pancakes pastry pie pizza porridge pudding "
    "risotto roast sandwiches scones soda soup stew tea waffles water wine "
    "bolognese brandy caramel cheesecake chowder cobbler cornbread crepes crumble doughnuts enchiladas "
    "espresso falafel flapjacks focaccia frittata fudge gin gingerbread goulash kombucha marinade meatloaf "
    "meringue nachos nuggets omelette paella prosecco quiche ramen rum seltzer shortbread smoothie souffle "
    "stuffing tacos tart tonic vodka wedges whisky "
    # The home
    "aspirin bags bandages batteries bleach bulbs candles cleaner conditioner deodorant detergent diapers "
    "floss foil food liners lotion matches napkins nappies paper plasters razors shampoo soap "
    "softener sponges stamps sunscreen tape tissues toothbrush toothpaste towels vitamins wipes wrap "
    "charcoal cloths compost disinfectant envelopes film filters gloves glue ibuprofen kibble lightbulbs "
    "liquid litter mouthwash paracetamol parchment pods polish skewers spray tablets toothpicks "
    "treats twine"
)
_SORTS = (
    "baby baking bin black brown cat dish dog dried fresh frozen green ground kitchen red sour soy sparkling "
    "sweet tin toilet trash white whole"
)
# Names that are easily misheard word by word.
_PAIRS = (
    "almond milk, baked beans, baking powder, baking soda, bay leaves, bin bags, brown sugar, caster sugar, "
    "cling film, coconut milk, cottage cheese, cream cheese, dish soap, double cream, fish sauce, ice cream, "
    "icing sugar, kitchen roll, loo roll, maple syrup, oat milk, olive oil, orange juice, paper towels, "
    "peanut butter, plain flour, puff pastry, self raising flour, sour cream, soy sauce, spring onions, "
    "stock cubes, tea bags, tin foil, toilet paper, tomato paste, washing up liquid"
)
# What tasks and reminders are about.
_AROUND_THE_HOME = (
    "appointment attic bathroom bed bike bill bins birthday blinds boiler bulb car card carpet cat council "
    "cupboard curtains dad dentist dishes doctor dog door drain drawer electrician fence floor flowers "
    "freezer fridge garage garden gate grandma grandpa grass gutters haircut heating hedge hob insurance "
    "iron ironing kids knives landlord lawn leaves letter library lid lights medicine mom mum pan pantry "
    "parcel passport patio pills plants plumber porch pot prescription recycling rent rubbish school shed "
    "sheets shelf shoes sink stairs stove table tap tax taxi tickets tray trays tyres vet windows "
    "baste boil chill flip grate knead marinate peel preheat rinse rotate sharpen simmer soak stir "
    "strain thaw uncover"
)
_TIMED = (
    "bath break breakfast dinner dishwasher dryer exercise grill homework kettle laundry lunch meditation "
    "nap oven parking study washing workout yoga"
)
_CHORES = (
    "answer arrange ask bake bleed book bring brush build buy call cancel change charge chase check clean "
    "clear close collect confirm cook cut declutter defrost descale do drain dry dust email empty feed fetch "
    "file fill find finish fit fix fold get hang hoover install iron lock mail make meet mend mop move mow "
    "oil open order organise organize pack paint pay phone plan plant polish post practice practise prepare "
    "print prune put rake read recycle refill register renew repair replace repot return review ring scan "
    "schedule scrub see sell send service set sew shovel sign sort start study submit sweep take test text "
    "thank tidy trim unblock unload unpack update vacuum visit walk wash watch water weed wipe wrap write"
)

CHORES = _CHORES.split()  # the verbs with which tasks begin
NAMES = f"{_GOODS} {_TIMED}".split()
_SINGULARS = [re.sub(r"(?<=o)es$|(?<=[cs]h)es$|s$", "", re.sub(r"(?<=[rp])ies$", "y", it)) for it in NAMES]
WORDS = sorted({*NAMES, *_SINGULARS, *CHORES, *f"{_SORTS} {_AROUND_THE_HOME}".split(), *_PAIRS.split(", ")})
_COMMON = {*NAMES, *_SINGULARS, *(f"{name}s" for name in NAMES)}
_BOUGHT = key_words(f"{_GOODS} {_SORTS}")


def is_common(name: str) -> bool:
    """By its last word, so "goat milk" is too."""
    return any(word.text in _COMMON for word in split(name)[-1:])


def is_surely_bought(item: str) -> bool:
    """As "toilet paper" is, while "wash the towels" may be a task."""
    return is_common(item) and key_words(item) <= _BOUGHT
